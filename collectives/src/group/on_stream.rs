//! Collectives on GPU buffers, in their typed forms.

use fishplate_transport::cuda::cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut};
use fishplate_transport::cuda::{self, DeviceSpan, Stream};
use fishplate_transport::raw::{RequestId, Span};
use fishplate_transport::{ErrorKind, Request, Result};

use super::Group;
use super::collective_list::each_collective;
use super::slices::{Form, Slices};
use crate::call::{Arguments, Items, Lengths, Operation::*, Shares};
use crate::device::Ticket;
use crate::fault::Fault;
use crate::{DataType, Element, Op};

/// A group's collectives on GPU buffers, from [`Group::on_stream`].
///
/// Each starts after the work that is on the stream at the call, and does not block for that unless it blocks anyway.
/// Once it has ended, all later work on any stream sees its results. Other ranks may pass host buffers.
///
/// ```no_run
/// # use fishplate_collectives::{Group, Op};
/// # use fishplate_transport::cuda::{self, cudarc::driver::CudaContext};
/// let (group, stream) = (Group::join()?, CudaContext::new(0)?.default_stream());
/// let mut gradient = cuda::alloc::<f32>(&stream, 1000)?;
/// group.on_stream(&stream).allreduce(&mut gradient, Op::Avg)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy)]
pub struct OnStream<'g, 'c> {
    group: &'g Group,
    stream: &'c CudaStream,
}

macro_rules! items {
    ($element:ty) => {
        Items::Moved(<$element>::TYPE)
    };
    ($element:ty, $op:ident) => {
        Items::Reduced(<$element>::TYPE, $op)
    };
}

/// As the macro of this name for host buffers.
macro_rules! collective {
    ($(#[$doc:meta])* fn $name:ident / $start:ident <$($life:lifetime,)? T: $bound:ident>
        (data $(, $before:ident: $before_type:ty)* $(; $op:ident $(, $after:ident: $after_type:ty)*)?) $form:block
    ) => {
        $(#[$doc])*
        pub fn $name<$($life,)? T: Element>(
            self, data: &mut impl DevicePtrMut<T> $(, $before: $before_type)* $(, $op: Op $(, $after: $after_type)*)?
        ) -> Result<()> {
            // SAFETY: the borrow outlasts the call.
            self.group.wait(unsafe { self.start($form, items!(T $(, $op)?), self.in_place(data)) })
        }

        #[doc = concat!("Starts [`", stringify!($name), "`](Self::", stringify!($name), ").")]
        pub fn $start<$($life,)? T: Element>(
            self, mut data: CudaSlice<T> $(, $before: $before_type)* $(, $op: Op $(, $after: $after_type)*)?
        ) -> Request<'g, CudaSlice<T>> {
            // SAFETY: the request keeps the buffer.
            let id = unsafe { self.start($form, items!(T $(, $op)?), self.in_place(&mut data)) };
            Request::from_raw(self.group.engine(), id, data)
        }
    };
    ($(#[$doc:meta])* fn $name:ident / $start:ident <$($life:lifetime,)? T: $bound:ident>
        (input, output $(, $before:ident: $before_type:ty)* $(; $op:ident $(, $after:ident: $after_type:ty)*)?) $form:block
    ) => {
        $(#[$doc])*
        pub fn $name<$($life,)? T: Element>(
            self, input: &impl DevicePtr<T>, output: &mut impl DevicePtrMut<T> $(, $before: $before_type)*
            $(, $op: Op $(, $after: $after_type)*)?
        ) -> Result<()> {
            // SAFETY: the borrows outlast the call.
            self.group.wait(unsafe { self.start($form, items!(T $(, $op)?), self.apart(input, output)) })
        }

        #[doc = concat!("Starts [`", stringify!($name), "`](Self::", stringify!($name), ").")]
        pub fn $start<$($life,)? T: Element>(
            self, input: CudaSlice<T>, mut output: CudaSlice<T> $(, $before: $before_type)*
            $(, $op: Op $(, $after: $after_type)*)?
        ) -> Request<'g, (CudaSlice<T>, CudaSlice<T>)> {
            // SAFETY: the request keeps the buffers.
            let id = unsafe { self.start($form, items!(T $(, $op)?), self.apart(&input, &mut output)) };
            Request::from_raw(self.group.engine(), id, (input, output))
        }
    };
}

impl<'g> OnStream<'g, '_> {
    /// Returns once every rank has entered the barrier, which this one does when its stream has got here.
    pub fn barrier(self) -> Result<()> {
        self.start_barrier().wait().0
    }

    /// Starts [`barrier`](Self::barrier).
    pub fn start_barrier(self) -> Request<'g, ()> {
        let nothing = cuda::borrow_stream(self.stream).map(|it| (Slices::InPlace(Span::EMPTY), it));
        // SAFETY: it has no buffers.
        let id = unsafe { self.start(Form::of(Barrier), Items::Moved(DataType::U8), nothing) };
        Request::from_raw(self.group.engine(), id, ())
    }

    each_collective!(collective);

    fn in_place<T: Element>(self, data: &mut impl DevicePtrMut<T>) -> Result<(Slices, Stream)> {
        let (data, stream) = cuda::borrow_mut(data, self.stream)?;
        Ok((Slices::InPlace(as_numbers(data)), stream))
    }

    fn apart<T: Element>(
        self,
        input: &impl DevicePtr<T>,
        output: &mut impl DevicePtrMut<T>,
    ) -> Result<(Slices, Stream)> {
        let input = as_numbers(cuda::borrow(input, self.stream)?.0);
        let (output, stream) = cuda::borrow_mut(output, self.stream)?;
        Ok((Slices::Apart { input, output: as_numbers(output) }, stream))
    }

    /// # Safety
    /// The slices must hold `items`, and be valid until the request has ended.
    unsafe fn start(
        self,
        form: Form<'_>,
        items: Items<'_>,
        borrowed: Result<(Slices, Stream)>,
    ) -> RequestId {
        let group = self.group;
        let started = group.unless_gpu_failed(borrowed).and_then(|(slices, stream)| {
            let (arguments, lengths) = group.bind(form, items, slices)?;
            // SAFETY: passed on from the caller.
            unsafe { group.start_on_gpu(&arguments, Some(lengths), stream) }
        });
        started.unwrap_or_else(|error| group.engine().drive(|driver| driver.refuse(error)))
    }
}

/// For checking and planning, which only compute addresses.
fn as_numbers(span: DeviceSpan) -> Span {
    Span { at: std::ptr::without_provenance_mut(span.at as usize), len: span.len }
}

/// GPU buffers.
impl Group {
    /// The collectives for buffers on a GPU, in order with `stream`. They count in the same sequence as the others.
    pub fn on_stream<'c>(&self, stream: &'c CudaStream) -> OnStream<'_, 'c> {
        OnStream { group: self, stream }
    }

    /// For language bindings: as [`start_raw`](Self::start_raw), where the buffers are on a GPU.
    ///
    /// # Safety
    /// As there.
    #[doc(hidden)]
    pub unsafe fn start_raw_device(
        &self,
        arguments: &Arguments<'_>,
        stream: Stream,
    ) -> Result<RequestId> {
        // SAFETY: passed on from the caller.
        unsafe { self.start_on_gpu(arguments, None, stream) }
    }

    /// # Safety
    /// As for `start_raw`, where the buffers have `lengths`.
    unsafe fn start_on_gpu(
        &self,
        arguments: &Arguments<'_>,
        lengths: Option<Lengths>,
        stream: Stream,
    ) -> Result<RequestId> {
        self.engine().check_process()?;
        self.refuse_under_recovery("collectives on GPU buffers")?;
        let call = arguments.check(self.rank, self.size(), lengths)?;
        let ticket = self.unless_gpu_failed(Ticket::new(
            &call,
            arguments.items,
            stream,
            &self.gpu_resources,
        ))?;
        self.runner.with(|runner, driver| runner.start_on_gpu(driver, call, arguments, ticket))
    }

    /// Only a wrong argument leaves the group usable. After another error, the other ranks would wait for us in vain.
    fn unless_gpu_failed<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if error.kind() != ErrorKind::InvalidArgument && !self.engine().is_inherited() {
                let fault = Fault { error: error.clone(), culprit: self.rank };
                self.runner.with(|runner, driver| runner.fail(driver, fault));
            }
        })
    }
}
