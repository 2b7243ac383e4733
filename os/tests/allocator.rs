//! The libraries' allocator, as this whole program's.

use std::collections::BTreeSet;

#[global_allocator]
static ALLOCATOR: fims_os::guest::Allocator = fims_os::guest::Allocator;

#[test]
fn threads_never_share_a_block_and_freed_ones_are_used_again() {
    let churn = |mark: u8| {
        let (mut held, mut places) = ([const { Vec::new() }; 7], BTreeSet::new());
        for step in 0..20_000 {
            let bytes = if step % 500 == 0 { 200_000 } else { 1 + step * 37 % 300 };
            let earlier = std::mem::replace(&mut held[step % 7], vec![mark; bytes]);
            assert!(earlier.iter().all(|&byte| byte == mark));
            places.insert(earlier.as_ptr().addr());
        }
        places.len()
    };
    std::thread::scope(|scope| {
        for thread in [1, 2, 3, 4].map(|mark| scope.spawn(move || churn(mark))) {
            assert!(thread.join().unwrap() < 5000);
        }
    });
}
