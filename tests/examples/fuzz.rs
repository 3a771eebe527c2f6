//! Hands one fuzz target to libFuzzer. `tests/fuzz/run` builds and runs it.
#![no_main]

use std::{cell::RefCell, env, fs, path::Path};

use waypost_tests::fuzz::Target;

thread_local! {
    static TARGET: RefCell<Target> = Target::named(&env::var("FUZZ_TARGET").expect("a target")).into();
}

fn write_samples(target: &Target) {
    let corpus = env::var("FUZZ_CORPUS").expect("a directory");
    for (number, sample) in target.samples().iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("sample-{number}")), sample).expect("it can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: TARGET.with_borrow(write_samples), |input: &[u8]| {
    TARGET.with_borrow_mut(|target| target.feed(input));
});
