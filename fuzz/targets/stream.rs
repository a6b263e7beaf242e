#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fishplate_transport::simulation::fuzzing::stream(input));
