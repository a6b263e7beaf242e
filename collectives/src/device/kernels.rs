//! Launches the kernels of `reduce.cu`, which the driver compiles from the PTX that the library carries.

use std::ffi::{CStr, CString};

use fishplate_transport::Result;
use fishplate_transport::cuda::{Context, Function, Module, Queue};

use crate::reduce::{Form, Operand};
use crate::{DataType, Op};

const PTX: &CStr =
    match CStr::from_bytes_with_nul(concat!(include_str!("reduce.ptx"), "\0").as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("PTX is text"),
    };

/// What a thread takes in one turn.
const VECTOR_BYTES: usize = 16;
const BLOCK_THREADS: usize = 256;
/// Enough to fill any GPU several times over. Beyond it, threads take more turns.
const BLOCKS_MAX: usize = 4096;

pub(super) struct Kernels {
    /// In the order of [`DataType::ALL`].
    functions: Vec<Function>,
    _module: Module,
}

/// What a call reduces, and how.
#[derive(Clone, Copy)]
pub(super) struct Reduction {
    function: Function,
    data_type: DataType,
    op: Op,
    ranks: u32,
}

impl Kernels {
    /// Finding a function may load it and wait for the GPU, so all are found here.
    pub fn load(context: Context) -> Result<Self> {
        let module = Module::load(context, PTX)?;
        let find = |data_type| {
            module.function(&CString::new(format!("reduce_{data_type}")).unwrap_or_default())
        };
        let functions = DataType::ALL.into_iter().map(find).collect::<Result<_>>()?;
        Ok(Self { functions, _module: module })
    }

    pub fn reduction(&self, data_type: DataType, op: Op, ranks: u32) -> Reduction {
        Reduction { function: self.functions[data_type as usize], data_type, op, ranks }
    }
}

impl Reduction {
    /// Starts what [`Kernel::reduce`](crate::reduce::Kernel::reduce) does, for one or two operands.
    ///
    /// # Safety
    /// As there, until `queue` has got through it, with device addresses that are aligned to their values. The
    /// kernels must still be loaded, in the queue's context.
    pub unsafe fn launch(
        self,
        queue: &Queue,
        (first, second): (Operand, Option<Operand>),
        (into, form): (*mut u8, Form),
        count: usize,
    ) -> Result<()> {
        let is_partial = |form| u32::from(form == Form::Partial);
        let flags = is_partial(first.form)
            | second.map_or(0, |second| is_partial(second.form)) << 1
            | is_partial(form) << 2
            | u32::from(second.is_some()) << 3;
        let divisor = if self.op == Op::Avg && form == Form::Element { self.ranks } else { 1 };
        let second = second.map_or(0, |second| second.at.addr());
        let mut wide = [first.at.addr(), second, into.addr(), count].map(|it| it as u64);
        let mut narrow = [self.op as u32, divisor, flags];
        let [first, second, into, lanes] = wide.each_mut().map(|it| std::ptr::from_mut(it).cast());
        let [op, divisor, flags] = narrow.each_mut().map(|it| std::ptr::from_mut(it).cast());
        let blocks = (count * self.data_type.bytes()).div_ceil(VECTOR_BYTES * BLOCK_THREADS);
        let grid = [blocks.clamp(1, BLOCKS_MAX) as u32, BLOCK_THREADS as u32];
        // SAFETY: these are the kernel's parameters, and the caller vouches for the memory.
        unsafe {
            queue.launch(self.function, grid, &mut [first, second, into, lanes, op, divisor, flags])
        }
    }
}
