//! What every rail must pass. A scenario is a function of the rail, and [`rail_tests`] makes tests of them all.

pub mod messages;

/// Makes a test of every scenario, in a module for each file: `rail_tests!(Rail::Verbs, #[ignore = "…"])`.
///
/// The test binary must have this folder's parent as its module `common`.
#[macro_export]
macro_rules! rail_tests {
    ($rail:expr $(, #[$attribute:meta])?) => {
        $crate::rail_tests! { @files $rail, [$(#[$attribute])?],
            messages: [
                every_size_arrives_whole,
            ]
        }
    };
    (@files $rail:expr, $attributes:tt, $($file:ident: [$($scenario:ident,)*])*) => {$(
        mod $file {
            use $crate::common::Rail;
            $($crate::rail_tests! { @test $rail, $attributes, $file, $scenario })*
        }
    )*};
    (@test $rail:expr, [$($attribute:tt)*], $file:ident, $scenario:ident) => {
        #[test]
        $($attribute)*
        fn $scenario() {
            let rail: Rail = $rail;
            $crate::common::scenarios::$file::$scenario(rail);
        }
    };
}
