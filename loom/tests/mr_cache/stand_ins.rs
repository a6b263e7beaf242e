//! What the files under test name of the rest of the cache.

pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

pub mod fork {
    #[derive(Clone, Copy)]
    pub struct Marker;

    impl Marker {
        pub fn get() -> Self {
            Self
        }

        pub fn is(self, _generation: u32) -> bool {
            true
        }

        pub fn generation(self) -> u32 {
            0
        }
    }
}
