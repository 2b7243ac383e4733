//! The transport's part in granting extensions.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use fims_broker::Config;
use fims_broker::logic::{
    Action, Bus, Credentials, Grant, Packets, Received, Settings, Stop, Transport, Worker, Writer,
    Written,
};
use fims_wire::extension::Features;
use fims_wire::{Dialect, Frame};

/// It cannot do batches, and has a descriptor for its client.
struct Particular(Arc<OwnedFd>);

impl Transport for Particular {
    fn shut_down(&self) {}

    fn shut_down_input(&self) {}

    fn hung_up(transports: &[&Self]) -> Vec<bool> {
        vec![false; transports.len()]
    }

    fn grant(&self, features: Features) -> Grant {
        Grant { features: features - Features::BATCH, descriptor: Some(self.0.clone()) }
    }
}

#[derive(Default)]
struct Recorder {
    is_full: bool,
    written: Vec<(Vec<u8>, Option<RawFd>)>,
}

impl Writer<Particular> for Recorder {
    fn write(&mut self, _transport: &Particular, packets: &Packets<'_>) -> Written {
        if self.is_full {
            return Written { packets: 0, stop: Some(Stop::Full) };
        }
        let descriptor = packets.descriptor().map(|fd| fd.as_raw_fd());
        self.written.extend(packets.iter().map(|pieces| (pieces[0].to_vec(), descriptor)));
        Written { packets: packets.iter().len(), stop: None }
    }
}

#[test]
fn a_transport_can_decline_a_feature_and_pass_a_descriptor_also_through_a_backlog() {
    for is_full in [false, true] {
        let descriptor = Arc::new(OwnedFd::from(tempfile::tempfile().unwrap()));
        let bus = Arc::new(Bus::new(Settings::from(&Config::default())));
        let (mut worker, mut writer) = (Worker::new(bus, 0, Instant::now()), Recorder::default());
        worker.handle_accepted(&mut writer, Particular(descriptor.clone()), Credentials::default());

        let mut request = Vec::new();
        Frame { method: b"sub+", uri: b"batch,gap", process_name: b"p", ..Frame::default() }
            .append_to(&mut request, Dialect::Long)
            .unwrap();
        let packets = [&b"\x01\0\0\0\0\0\0\0"[..], b"name", &request];
        writer.is_full = is_full;
        worker.handle_packets(&mut writer, &packets.map(|bytes| Received { key: 0, bytes }));
        writer.is_full = false;
        while let Some(action) = worker.poll_action() {
            if let Action::AwaitRoom { key, .. } = action {
                worker.handle_room(&mut writer, key);
            }
        }

        let [(_greeting, None), (answer, passed)] = &writer.written[..] else {
            panic!("{:?}", writer.written)
        };
        assert_eq!(Frame::parse(answer, Dialect::Long).unwrap().uri, b"gap");
        assert_eq!(*passed, Some(descriptor.as_fd().as_raw_fd()));
    }
}
