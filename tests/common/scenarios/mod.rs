//! What every rail must pass. A scenario is a function of the rail, and [`rail_tests`] makes tests of them all.

pub mod absences;
pub mod allreduce;
pub mod collectives;
pub mod comms;
pub mod completion;
pub mod deaths;
pub mod dissent;
pub mod endings;
pub mod event_loop;
pub mod faults;
pub mod flow;
pub mod forks;
pub mod frugality;
pub mod joining;
pub mod messages;
pub mod numerics;
pub mod one_sided;
pub mod operations;
pub mod peers;
pub mod recovery;
pub mod reducers;
pub mod refusals;
pub mod sequences;
pub mod shrinking;
pub mod subgroups;
pub mod threads;

/// Makes a test of every scenario, in a module for each file: `rail_tests!(Rail::Verbs, #[ignore = "…"])`.
///
/// The test binary must have this folder's parent as its module `common`.
#[macro_export]
macro_rules! rail_tests {
    ($rail:expr $(, #[$attribute:meta])?) => {
        $crate::collective_tests!($rail $(, #[$attribute])?);
        $crate::rail_tests! { @files $rail, [$(#[$attribute])?],
            allreduce: [
                one_rank_matches_the_reference,
                two_ranks_match_the_reference,
                three_ranks_match_the_reference,
                five_ranks_match_the_reference,
                eight_ranks_match_the_reference,
                several_run_at_once,
            ]
            collectives: [
                a_barrier_holds_ranks_back,
                a_cancelled_allreduce_fails_on_every_rank,
                abort_frees_a_blocked_rank,
                an_abort_ends_a_receive_from_any_rank,
                different_counts_are_a_mismatch,
                an_absent_rank_is_named_at_the_deadline,
                an_aborted_allreduce_hands_its_buffer_back,
                a_killed_rank_is_named,
                messages_to_a_killed_rank_fail,
                a_rank_killed_before_first_use_is_named,
            ]
            comms: [
                a_handle_connects,
                a_listener_takes_many_peers,
                strangers_are_refused_with_the_reason,
                both_sides_dial_at_once,
                closing_cancels_a_pending_receive,
                closing_mid_transfer_frees_the_buffer,
                a_closed_listener_takes_nobody,
            ]
            completion: [
                callbacks_run_exactly_once,
                leaving_runs_the_remaining_callbacks,
                deadlines_end_unanswered_requests,
                both_sides_agree_after_cancellation,
                dropping_a_request_cancels_it,
                a_forgotten_request_does_no_harm,
                a_callback_may_start_a_request,
            ]
            endings: [
                abort_frees_all_calls_from_a_stopped_peer,
                abort_takes_buffers_back_from_a_stopped_peer,
                abort_amid_a_transfer_spares_other_groups,
                leaving_waits_for_nobody_and_loses_nothing,
            ]
            event_loop: [
                allreduce_needs_only_the_descriptor,
                deadlines_and_cancellations_wake_the_loop,
            ]
            flow: [
                sends_leave_a_program_that_only_starts_them,
                replies_and_bursts_keep_their_order,
                a_fast_sender_cannot_fill_a_slow_receiver,
                a_receive_completes_behind_unmatched_messages,
                a_completed_send_arrives_while_its_sender_computes,
                messages_outlive_their_sender,
                random_traffic_keeps_every_byte,
            ]
            forks: [
                a_child_does_not_keep_its_dead_parent_alive,
                a_child_gets_errors_and_makes_its_own_domain,
            ]
            frugality: [
                messages_allocate_nothing,
                callbacks_allocate_nothing,
                collectives_allocate_nothing,
                operations_allocate_nothing_after_their_first_use,
                waiting_takes_little_processor_time,
            ]
            joining: [
                a_unique_id_forms_a_group,
                a_started_join_goes_on_by_itself,
                a_cancelled_join_can_be_tried_again,
                a_rank_cannot_be_claimed_twice,
                a_missing_rank_is_named,
            ]
            messages: [
                every_size_arrives_whole,
                expected_and_unexpected_messages_arrive,
                any_alignment_works,
                a_rank_sends_to_itself,
                every_tag_bit_counts,
                one_tag_keeps_its_order,
                any_source_names_the_sender,
                truncation_spares_memory_and_connection,
                bad_arguments_leave_the_group_usable,
                alloc_gives_zeroes_or_an_error,
            ]
            one_sided: [
                every_size_is_read_and_written_while_the_owner_computes,
                a_notice_follows_its_batch,
                ranks_read_and_write_each_other_at_once,
                a_pool_lends_each_block_once,
                two_servers_move_cache_blocks,
                a_stopped_owner_delays_only_what_needs_it,
                a_batch_survives_the_reset_of_its_path,
                reads_and_writes_allocate_nothing_after_their_first_use,
            ]
            peers: [
                a_dead_client_fails_only_its_own_requests,
                a_restarted_server_is_a_new_one,
                a_server_stays_flat_over_restarts,
                closing_does_not_wait_for_a_stopped_peer,
                what_was_sent_reaches_a_peer_that_goes_on_later,
            ]
            refusals: [
                a_refusal_touches_nothing_and_spares_the_rest,
                withdrawing_ends_a_stream_of_reads_or_writes,
                withdrawing_does_not_wait_for_a_stopped_peer,
                nothing_lands_after_a_cancellation,
                a_killed_owner_is_named,
            ]
            threads: [
                a_receive_outlives_the_thread_that_posted_it,
                threads_share_a_group,
                groups_share_a_domain,
                ranks_may_be_threads,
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

/// The part of [`rail_tests`] that also runs across hosts.
#[macro_export]
macro_rules! collective_tests {
    ($rail:expr $(, #[$attribute:meta])?) => {
        $crate::rail_tests! { @files $rail, [$(#[$attribute])?],
            absences: [
                a_rank_that_skips_a_collective_is_named,
                a_stopped_rank_is_not_answering,
            ]
            deaths: [
                a_death_ends_waits_for_others,
                a_death_is_passed_down_a_pipeline,
                leaving_and_computing_are_no_deaths,
            ]
            dissent: [
                a_count_that_differs_is_named,
                a_difference_is_found_where_no_bytes_meet,
                a_broadcast_into_another_type_names_both,
                swapped_calls_are_named_on_both_ranks,
            ]
            faults: [
                a_cancelled_operation_ends_on_every_rank,
                an_aborted_operation_hands_its_buffers_back,
                a_killed_rank_is_named_in_every_operation,
                different_calls_are_a_mismatch,
            ]
            numerics: [
                half_floats_accumulate_in_f32,
                min_and_max_pass_a_nan_on,
                sums_have_the_same_bits_everywhere_and_every_time,
                averages_match_for_any_number_of_ranks,
                slices_may_start_anywhere,
            ]
            operations: [
                few_ranks_match_the_reference,
                many_ranks_match_the_reference,
                every_strategy_matches_the_reference,
                nothing_is_a_valid_amount,
                a_broadcast_vector_takes_the_length_of_the_root,
            ]
            recovery: [
                ranks_die_before_each_kind_of_call,
                ranks_are_killed_at_random_moments,
            ]
            reducers: [
                structs_of_any_size_and_alignment_are_reduced,
                a_struct_of_a_megabyte_is_reduced,
                a_panic_fails_the_collective_on_every_rank,
            ]
            sequences: [
                random_collectives_keep_every_byte,
                senders_run_ahead_of_a_slow_reader,
                several_are_in_flight_on_one_group,
                several_are_in_flight_on_overlapping_groups,
                several_are_in_flight_on_two_domains,
            ]
            shrinking: [
                the_survivors_of_several_deaths_carry_on,
                ranks_die_while_the_others_shrink,
                a_subgroup_shrinks_by_itself,
                shrinking_again_and_again_leaks_nothing,
                a_stopped_rank_is_left_out,
                a_minority_goes_on_only_if_told_to,
            ]
            subgroups: [
                a_split_follows_colours_and_keys,
                a_list_of_ranks_makes_a_subgroup,
                a_subgroup_reuses_and_outlives_its_parent,
            ]
        }
    };
}
