//! Batches, operations and checkpoints, from behind their checksums.

#![no_main]

use plainsail_queue::store::repair::fuzzing;

libfuzzer_sys::fuzz_target!(|input: (Vec<(u16, u8)>, &[u8])| {
    let (overwrites, bytes) = input;
    fuzzing::read_catalog(bytes);
    let payloads: Vec<_> = bytes.split(|&byte| byte == b'|').collect();
    fuzzing::read_log(&payloads, &overwrites);
});
