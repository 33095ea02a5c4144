#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirmq_fuzz::packets(input));
