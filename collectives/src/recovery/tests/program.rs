//! A rank's process: a program of seeded collectives, whose models show any wrong or stale byte.

use std::sync::{Arc, Mutex};

use fishplate_transport::raw::RequestId;

use crate::algorithm::Overrides;
use crate::call::{Arguments, Items, Lists, PermuteRoute, Shares, mix};
use crate::recovery::member::{Member, Work};
use crate::recovery::{Checkpoint, Collective, Model, RecoveryOptions};
use crate::reduce::Combiner;
use crate::{DataType, Op, Operation};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keeping {
    Global,
    Lazy,
    Local,
}

#[derive(Clone, Copy, Debug)]
pub struct Script {
    pub seed: u64,
    pub size: u32,
    pub keeping: Keeping,
    pub preamble: u64,
    pub versions: u64,
    /// Collectives in each version, and after the last.
    pub calls: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Start,
    Join,
    Preamble(u64),
    Load,
    Call(u64),
    /// The model has changed, and the checkpoint has yet to be called.
    Update,
    Checkpoint,
    Leave,
}

pub struct Program {
    script: Script,
    rank: u32,
    stage: Stage,
    version: u64,
    /// What the preamble has given all ranks, and this one.
    constants: [u64; 2],
    /// A lazy checkpoint reads this.
    model: Arc<Mutex<u64>>,
    global: u64,
    local: u64,
    input: Vec<u64>,
    output: Vec<u64>,
    is_result_shared: bool,
    /// Set before it leaves.
    pub result: Option<[u64; 2]>,
}

impl Program {
    pub fn new(script: Script, rank: u32) -> (Self, Member) {
        let program = Self {
            script,
            rank,
            stage: Stage::Start,
            version: 0,
            constants: [0; 2],
            model: Arc::default(),
            global: 0,
            local: 0,
            input: Vec::new(),
            output: Vec::new(),
            is_result_shared: false,
            result: None,
        };
        (program, Member::new(rank, RecoveryOptions::default()))
    }

    pub fn has_joined(&self) -> bool {
        !matches!(self.stage, Stage::Start | Stage::Join)
    }

    /// Goes on from its last call, which has ended, and may make another. Returns false once it has left.
    pub fn resume(&mut self, member: &mut Member) -> bool {
        let Script { preamble, calls, versions, keeping, .. } = self.script;
        let digest = self.output.iter().copied().fold(1, mix);
        let preamble_or_load =
            |next| if next < preamble { Stage::Preamble(next) } else { Stage::Load };
        self.stage = match self.stage {
            Stage::Start => Stage::Join,
            Stage::Join => preamble_or_load(0),
            Stage::Preamble(call) => {
                let constant = &mut self.constants[usize::from(!self.is_result_shared)];
                *constant = mix(*constant, digest);
                preamble_or_load(call + 1)
            }
            Stage::Load => {
                if let Some(saved) = member.checkpoint() {
                    let word = |bytes: &[u8]| bytes.try_into().map_or(0, u64::from_ne_bytes);
                    (self.version, self.global) = (saved.version(), word(saved.global()));
                    self.local = word(saved.local());
                }
                Stage::Call(0)
            }
            Stage::Call(call) => {
                let model = if self.is_result_shared { &mut self.global } else { &mut self.local };
                *model = mix(*model, digest);
                match call + 1 {
                    next if next < calls => Stage::Call(next),
                    _ if self.version == versions => Stage::Leave,
                    _ => Stage::Update,
                }
            }
            Stage::Update => Stage::Checkpoint,
            Stage::Checkpoint => {
                self.version += 1;
                self.local *= u64::from(keeping == Keeping::Local);
                Stage::Call(0)
            }
            Stage::Leave => return false,
        };
        let work = match self.stage {
            Stage::Start => unreachable!(),
            Stage::Join => Work::Join,
            Stage::Preamble(call) => self.collective(call),
            Stage::Load => Work::Load,
            Stage::Call(call) => self.collective((self.version + 1) << 16 | call),
            Stage::Update => {
                *self.model.lock().unwrap() = self.global;
                return true;
            }
            Stage::Checkpoint => Work::Checkpoint(self.draft()),
            Stage::Leave => {
                self.result = Some([self.global, self.local]);
                Work::Leave
            }
        };
        // SAFETY: the buffers change only in the next `resume`.
        unsafe { member.submit(RequestId(1), work) };
        true
    }

    fn draft(&self) -> Checkpoint {
        let (keeping, model) = (self.script.keeping, self.model.clone());
        let global = match keeping {
            Keeping::Lazy => Model::lazy(move || Ok(model.lock().unwrap().to_ne_bytes().into())),
            _ => Model::copy_of(&self.global.to_ne_bytes()).unwrap(),
        };
        let local = &self.local.to_ne_bytes()[..if keeping == Keeping::Local { 8 } else { 0 }];
        Checkpoint {
            version: self.version + 1,
            global,
            is_lazy: keeping == Keeping::Lazy,
            rank: self.rank,
            locals: [(self.rank, Model::copy_of(local).unwrap())].into(),
            overrides: Overrides::default(),
        }
    }

    fn collective(&mut self, number: u64) -> Work {
        use Operation::*;
        let (Script { seed, size, .. }, rank) = (self.script, self.rank);
        let draw = |purpose: u64, bound: usize| {
            (mix(mix(mix(1, seed), number), purpose) >> 32) as usize % bound
        };
        let operation = Operation::ALL[draw(0, Operation::ALL.len())];
        let (count, ranks) = (1 + draw(1, 2), size as usize);
        let is_variable =
            draw(2, 2) == 0 && (operation.splits_input() || operation.splits_output());
        // Listed shares lie backwards, and apart.
        let (counts, offsets) =
            (vec![count; ranks], Vec::from_iter((0..ranks).rev().map(|it| it * 3)));
        let len = |is_split: bool| {
            if is_split { ranks * if is_variable { 3 } else { count } } else { count }
        };
        let state =
            [self.global, self.local, self.constants[0], self.constants[1], rank.into(), number];
        let state = state.into_iter().fold(1, mix);
        self.input =
            (0..len(operation.splits_input()) as u64).map(|place| mix(state, place)).collect();
        self.output = vec![0; len(operation.splits_output())];
        let can_be_in_place = !is_variable && operation.splits_input() == operation.splits_output();
        let is_in_place =
            operation == Broadcast || (can_be_in_place && draw(3, 2) == 0 && operation != Barrier);
        if is_in_place {
            self.output.clone_from(&self.input);
        }
        let add = |ours: &mut [u8], theirs: &[u8]| {
            ours.iter_mut()
                .zip(theirs)
                .for_each(|(ours, theirs)| *ours = ours.wrapping_add(*theirs));
            Ok(())
        };
        let combiner = Combiner::new(8, 1, add).unwrap();
        let items = match operation.reduces() {
            true if draw(4, 3) == 0 => Items::Combined(&combiner),
            true => Items::Reduced(DataType::U64, Op::Sum),
            false => Items::Moved(DataType::U64),
        };
        let output = self.output.as_mut_ptr().cast::<u8>();
        let input = if is_in_place { output.cast_const() } else { self.input.as_ptr().cast() };
        let shares = Shares::at(&counts, &offsets);
        let targets = (0..size).map(|from| Some((from + draw(5, ranks) as u32) % size));
        let arguments = Arguments {
            root: draw(6, ranks) as u32,
            route: if operation == Permute {
                PermuteRoute::new(rank, size, targets).unwrap()
            } else {
                PermuteRoute::default()
            },
            lists: is_variable.then_some(Lists { inputs: shares, outputs: shares }),
            ..Arguments::new(
                operation,
                input,
                output,
                if operation == Barrier { 0 } else { count },
                items,
            )
        };
        self.is_result_shared = matches!(operation, Barrier | Allreduce | Broadcast | Allgather);
        let call = arguments.check(rank, size, None).unwrap();
        Work::Collective(Box::new(
            Collective::new(call, &arguments, rank, Overrides::default()).unwrap(),
        ))
    }
}
