/// The system's random numbers, fetched many at a time.
pub struct Random {
    pool: Box<[[u8; 16]; 64]>,
    left: usize,
}

impl Random {
    pub fn new() -> Self {
        Self { pool: Box::new([[0; 16]; 64]), left: 0 }
    }

    pub fn next(&mut self) -> u128 {
        if self.left == 0 {
            getrandom::fill(self.pool.as_flattened_mut())
                .expect("Linux has had getrandom since 3.17");
            self.left = self.pool.len();
        }
        self.left -= 1;
        u128::from_ne_bytes(self.pool[self.left])
    }
}
