//! Element types and reductions. They are integers and not enums, since C can pass any value.

use fishplate::raw::Items;
use fishplate::{DataType, Error, Op, Result};

/// One of `FISHPLATE_I8` to `FISHPLATE_F64`.
pub type fishplate_type = u32;
/// One of `FISHPLATE_SUM` to `FISHPLATE_BIT_XOR`.
pub type fishplate_op = u32;

/// `int8_t`.
pub const FISHPLATE_I8: fishplate_type = 0;
/// `uint8_t`.
pub const FISHPLATE_U8: fishplate_type = 1;
/// `int16_t`.
pub const FISHPLATE_I16: fishplate_type = 2;
/// `uint16_t`.
pub const FISHPLATE_U16: fishplate_type = 3;
/// `int32_t`.
pub const FISHPLATE_I32: fishplate_type = 4;
/// `uint32_t`.
pub const FISHPLATE_U32: fishplate_type = 5;
/// `int64_t`.
pub const FISHPLATE_I64: fishplate_type = 6;
/// `uint64_t`.
pub const FISHPLATE_U64: fishplate_type = 7;
/// IEEE 754 half precision, accumulated as `float`.
pub const FISHPLATE_F16: fishplate_type = 8;
/// bfloat16, accumulated as `float`.
pub const FISHPLATE_BF16: fishplate_type = 9;
/// `float`.
pub const FISHPLATE_F32: fishplate_type = 10;
/// `double`.
pub const FISHPLATE_F64: fishplate_type = 11;

/// The sum.
pub const FISHPLATE_SUM: fishplate_op = 0;
/// The product.
pub const FISHPLATE_PROD: fishplate_op = 1;
/// The least, or NaN if any is.
pub const FISHPLATE_MIN: fishplate_op = 2;
/// The greatest, or NaN if any is.
pub const FISHPLATE_MAX: fishplate_op = 3;
/// The sum, divided by the number of ranks.
pub const FISHPLATE_AVG: fishplate_op = 4;
/// Bitwise and, of integers.
pub const FISHPLATE_BIT_AND: fishplate_op = 5;
/// Bitwise or, of integers.
pub const FISHPLATE_BIT_OR: fishplate_op = 6;
/// Bitwise exclusive or, of integers.
pub const FISHPLATE_BIT_XOR: fishplate_op = 7;

/// Fails the build unless each constant is its variant's position in `ALL`, and none is missing.
macro_rules! assert_positions {
    ($rust:ident: $($constant:ident => $variant:ident),*) => {
        const _: () = {
            $(assert!(matches!($rust::ALL[$constant as usize], $rust::$variant));)*
            assert!([$($constant),*].len() == $rust::ALL.len());
        };
    };
}

assert_positions!(DataType:
    FISHPLATE_I8 => I8, FISHPLATE_U8 => U8, FISHPLATE_I16 => I16, FISHPLATE_U16 => U16,
    FISHPLATE_I32 => I32, FISHPLATE_U32 => U32, FISHPLATE_I64 => I64, FISHPLATE_U64 => U64,
    FISHPLATE_F16 => F16, FISHPLATE_BF16 => Bf16, FISHPLATE_F32 => F32, FISHPLATE_F64 => F64
);
assert_positions!(Op:
    FISHPLATE_SUM => Sum, FISHPLATE_PROD => Prod, FISHPLATE_MIN => Min, FISHPLATE_MAX => Max,
    FISHPLATE_AVG => Avg, FISHPLATE_BIT_AND => BitAnd, FISHPLATE_BIT_OR => BitOr, FISHPLATE_BIT_XOR => BitXor
);

#[inline(always)]
pub(crate) fn moved(r#type: fishplate_type) -> Result<Items<'static>> {
    data_type(r#type).map(Items::Moved)
}

#[inline(always)]
pub(crate) fn reduced(r#type: fishplate_type, op: fishplate_op) -> Result<Items<'static>> {
    Ok(Items::Reduced(data_type(r#type)?, choose(&Op::ALL, op, "fishplate_op")?))
}

#[inline(always)]
fn data_type(value: fishplate_type) -> Result<DataType> {
    choose(&DataType::ALL, value, "fishplate_type")
}

#[inline(always)]
fn choose<T: Copy>(all: &[T], value: u32, name: &str) -> Result<T> {
    all.get(value as usize)
        .copied()
        .ok_or_else(|| Error::invalid(format_args!("{value} is no {name}")))
}

/// The size of an element, or 0 if `type` is none. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_type_bytes(r#type: fishplate_type) -> usize {
    data_type(r#type).map_or(0, DataType::bytes)
}
