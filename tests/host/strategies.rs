//! Overriding the choice of algorithm, in the environment and in code.

use fishplate::{ErrorKind, Group, Operation, Strategy};

use crate::common::calls::{Call, Manner, twin};
use crate::common::errors::assert_names;
use crate::common::{Job, Rail};

const VARIABLE: &str = "FISHPLATE_ALGORITHMS";

fn strategy(name: &str) -> Strategy {
    name.parse().unwrap()
}

/// The name of the strategy with which a short call runs.
fn used_for(group: &Group, operation: Operation) -> String {
    Call::new(operation, 8).trial(group, Manner::PLAIN).check();
    group.last_strategy().unwrap().to_string()
}

/// Case, space and order do not matter, and so the ranks agree. Subgroups inherit, and code overrides.
#[test]
fn the_environment_gives_the_default() {
    let spellings =
        ["allreduce=ring,reduce-scatter=bruck", "  Reduce-Scatter = BRUCK , AllReduce= Ring "];
    with_each_its_own(spellings, |group| {
        let group = group.unwrap();
        assert_eq!(used_for(&group, Operation::Allreduce), "ring");
        assert_eq!(used_for(&group, Operation::ReduceScatter), "bruck");
        assert_eq!(used_for(&group, Operation::Broadcast), "shared");
        group.set_strategy(Operation::Broadcast, strategy("tree")).unwrap();
        let subgroup = twin(&group);
        group.set_strategy(Operation::Allreduce, None).unwrap();
        assert_eq!(used_for(&group, Operation::Allreduce), "shared");
        assert_eq!(used_for(&subgroup, Operation::Allreduce), "ring");
        assert_eq!(used_for(&subgroup, Operation::Broadcast), "tree");
    });
}

/// Two ranks join, each with its own value of the variable.
fn with_each_its_own(values: [&str; 2], part: impl FnOnce(fishplate::Result<Group>)) {
    let script =
        format!(r#"[ "$FISHPLATE_RANK" = 0 ] || export {VARIABLE}="$OF_RANK_1"; exec "$@""#);
    let job = Job::new(Rail::Shm, 2).env(VARIABLE, values[0]).env("OF_RANK_1", values[1]);
    job.wrapped_in(&["sh", "-c", &script, "sh"]).run(|_| part(Group::join()));
}

/// The join fails, naming the variable and the word.
#[test]
fn a_bad_name_is_refused() {
    for (value, word) in [
        ("allreduce=rink", "rink"),
        ("allreduse=ring", "allreduse"),
        ("broadcast=tree,allreduce", "allreduce"),
        ("permute=bruck", "bruck"),
    ] {
        with_each_its_own([value; 2], |group| {
            assert_names(&group.err().unwrap(), ErrorKind::InvalidArgument, &[VARIABLE, word]);
        });
    }
}

/// They would wait for each other for ever.
#[test]
fn ranks_with_different_defaults_do_not_join() {
    for values in [["allreduce=ring", "allreduce=tree"], ["", "broadcast=tree"]] {
        with_each_its_own(values, |group| {
            assert_names(&group.err().unwrap(), ErrorKind::Mismatch, &[VARIABLE]);
        });
    }
}

/// Nor may they differ in code.
#[test]
fn ranks_that_set_different_strategies_are_a_mismatch() {
    Job::new(Rail::Tcp, 2).run(|rank| {
        let (group, name) = (rank.join(), ["ring", "tree"][rank.number as usize]);
        let error = group.set_strategy(Operation::Allreduce, strategy(name)).unwrap_err();
        assert_names(&error, ErrorKind::Mismatch, &[]);
        rank.meet();
    });
}

/// What is printed can be typed back.
#[test]
fn names_parse_back() {
    for operation in Operation::ALL {
        assert_eq!(operation.to_string().parse::<Operation>().unwrap(), operation);
        operation.strategies().for_each(|each| assert_eq!(strategy(&each.to_string()), each));
    }
}
