//! link.h on fishplate's safe Rust API. A panic ends the process.
//!
//! The driver links this with the C program, whose `main` then runs in place of the one here. That
//! program has one thread, calls `link_join` first and `link_leave` last, and passes aligned buffers
//! which it leaves alone until their operation has ended. All `unsafe` below rests on that.

use std::cell::RefCell;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::slice;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use fishplate::{Group, Op, Received, Request};

static GROUP: AtomicPtr<Group> = AtomicPtr::new(null_mut());

type Sending = Request<'static, &'static [u8]>;
type Receiving = Request<'static, &'static mut [u8], Received>;

thread_local! {
    static SENDS: RefCell<Vec<Sending>> = const { RefCell::new(Vec::new()) };
    static RECEIVES: RefCell<Vec<Receiving>> = const { RefCell::new(Vec::new()) };
}

/// A buffer that the C program lends.
#[repr(transparent)]
struct Lent<T>(*mut T);

impl<T> Lent<T> {
    fn input(self, count: usize) -> &'static [T] {
        // SAFETY: only the C program makes a `Lent`, and passes its count beside it.
        unsafe { slice::from_raw_parts(self.0, count) }
    }

    fn output(self, count: usize) -> &'static mut [T] {
        // SAFETY: as in `input`, and no other buffer overlaps it.
        unsafe { slice::from_raw_parts_mut(self.0, count) }
    }
}

fn group() -> &'static Group {
    // SAFETY: it lives from `link_join` to `link_leave`.
    unsafe { &*GROUP.load(Relaxed) }
}

#[unsafe(no_mangle)]
extern "C" fn link_join() {
    GROUP.store(Box::into_raw(Box::new(Group::join().unwrap())), Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn link_leave() {
    // SAFETY: `link_join` boxed it, and nothing borrows it any more.
    unsafe { Box::from_raw(GROUP.swap(null_mut(), Relaxed)) }.leave();
}

#[unsafe(no_mangle)]
extern "C" fn link_rank() -> c_int {
    group().rank() as c_int
}

#[unsafe(no_mangle)]
extern "C" fn link_size() -> c_int {
    group().size() as c_int
}

#[unsafe(no_mangle)]
extern "C" fn link_progress() {
    group().engine().progress();
}

#[unsafe(no_mangle)]
extern "C" fn link_send(data: Lent<u8>, bytes: usize, to: c_int) {
    group().send(data.input(bytes), to as u32, 0).unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn link_recv(buffer: Lent<u8>, bytes: usize, from: c_int) {
    group().recv(buffer.output(bytes), from as u32, 0).unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn link_start_send(data: Lent<u8>, bytes: usize, to: c_int) {
    SENDS.with_borrow_mut(|sends| sends.push(group().start_send(data.input(bytes), to as u32, 0)));
}

#[unsafe(no_mangle)]
extern "C" fn link_start_recv(buffer: Lent<u8>, bytes: usize, from: c_int) {
    RECEIVES.with_borrow_mut(|receives| {
        receives.push(group().start_recv(buffer.output(bytes), from as u32, 0));
    });
}

#[unsafe(no_mangle)]
extern "C" fn link_wait_all() {
    SENDS.with_borrow_mut(|sends| sends.drain(..).for_each(|send| send.wait().0.unwrap()));
    RECEIVES.with_borrow_mut(|receives| {
        for receive in receives.drain(..) {
            receive.wait().0.unwrap();
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn link_barrier() {
    group().barrier().unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn link_allreduce(data: Lent<f32>, sum: Lent<f32>, count: usize) {
    group().allreduce_into(data.input(count), sum.output(count), Op::Sum).unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn link_allgather(own: Lent<f32>, all: Lent<f32>, share: usize) {
    group().allgather_into(own.input(share), all.output(share * group().size() as usize)).unwrap();
}

#[unsafe(no_mangle)]
extern "C" fn link_broadcast(data: Lent<f32>, count: usize) {
    group().broadcast(data.output(count), 0).unwrap();
}

fn main() {
    eprintln!("skipped: `make compare ARGS=interfaces` links and runs this");
}
