//! How questions and answers are put into bytes: as words, texts and lists, in an order that both sides know.

/// A longer text is cut.
const TEXT_BYTES_MAX: usize = 4096;

pub(super) trait Wire: Sized {
    fn put(&self, bytes: &mut Vec<u8>);

    /// Takes one from the start of `bytes`, which may hold anything.
    fn take(bytes: &mut &[u8]) -> Option<Self>;

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.put(&mut bytes);
        bytes
    }

    fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        Self::take(&mut bytes).filter(|_| bytes.is_empty())
    }
}

/// Makes a struct travel as its fields.
macro_rules! wire_struct {
    ($name:ty { $($field:tt),* }) => {
        impl $crate::watch::codec::Wire for $name {
            fn put(&self, bytes: &mut Vec<u8>) {
                $($crate::watch::codec::Wire::put(&self.$field, bytes);)*
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::watch::codec::Wire::take(bytes)?),* })
            }
        }
    };
}
pub(super) use wire_struct;

macro_rules! wire_numbers {
    ($($number:ty),*) => {$(
        impl Wire for $number {
            fn put(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self::from_le_bytes(bytes.split_off(..size_of::<Self>())?.try_into().ok()?))
            }
        }
    )*};
}
wire_numbers!(u8, u32, u64);
wire_struct!(crate::call::Summary { 0 });
wire_struct!(crate::host::Mark { summary, digest });

impl Wire for bool {
    fn put(&self, bytes: &mut Vec<u8>) {
        bytes.push((*self).into());
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        u8::take(bytes).map(|byte| byte != 0)
    }
}

impl Wire for String {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.as_bytes()[..self.len().min(TEXT_BYTES_MAX)].to_vec().put(bytes);
    }

    /// It may be shown on a terminal.
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self::from_utf8_lossy(&Vec::take(bytes)?).replace(char::is_control, ""))
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, bytes: &mut Vec<u8>) {
        (self.len() as u32).put(bytes);
        self.iter().for_each(|item| item.put(bytes));
    }

    /// The length sets no memory aside, and every item uses up bytes.
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        (0..u32::take(bytes)?).map(|_| T::take(bytes)).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.is_some().put(bytes);
        self.iter().for_each(|item| item.put(bytes));
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        if bool::take(bytes)? { T::take(bytes).map(Some) } else { Some(None) }
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, bytes: &mut Vec<u8>) {
        self.0.put(bytes);
        self.1.put(bytes);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some((A::take(bytes)?, B::take(bytes)?))
    }
}
