//! Tests that were written for Hive tables, and hold for Iceberg's too.

crate::same_tests!(Iceberg:
    nightly::backfills {
        a_backfill_chooses_days_of_shards_and_of_reshaped_tables,
        an_older_read_never_replaces_a_newer_one,
        two_first_runs_at_once_make_one_table,
    }
    nightly::changes {
        each_kind_of_change_is_copied_and_nothing_else,
        a_changed_setting_is_noticed_if_it_shapes_the_data,
        force_copies_what_has_not_changed,
        a_finished_shard_that_is_rewritten_is_the_only_one_replaced,
    }
    nightly::crashes {
        rows_that_an_export_silently_lacks_fail_the_table_and_leave_the_old_ones,
    }
    nightly::modes {
        a_vanished_partition_is_kept_dropped_or_asked_about,
        propagate_deletes_stays_inside_the_selection,
        propagate_deletes_never_acts_on_an_error_or_a_denied_permission,
        full_overwrite_keeps_the_old_table_until_all_new_data_is_verified,
        metadata_update_changes_the_definition_and_moves_no_data,
        a_definition_that_other_settings_changed_does_not_pass_for_a_quiet_night,
    }
    nightly::pricing { plan_says_what_would_be_copied_skipped_and_dropped_and_why }
    nightly::soak { soak_leaves_whole_partitions_an_equal_replica_and_no_stray_file }
    reshape::archive {
        no_key_over_expiring_days_loses_them_unasked,
        streamed_rows_are_not_doubled_once_they_have_an_ingestion_time,
        a_name_given_to_another_column_does_not_show_the_old_values,
    }
    reshape::columns { a_column_excluded_later_must_leave_every_live_partition }
    reshape::evolution {
        old_and_new_partitions_are_read_rightly_by_trino_and_spark_after_every_change,
        a_change_that_would_spoil_old_partitions_is_refused_before_any_copy,
        generated_partitions_are_not_copied_for_an_added_column_and_do_not_lose_a_dropped_one,
    }
    reshape::filters {
        terms_over_keys_choose_whole_partitions_and_the_rest_filter_rows,
        changed_filter_that_matches_nothing_changes_no_data,
    }
    reshape::keys { awkward_values_come_back_unchanged_and_are_not_copied_twice }
    reshape::sources { shards_with_differing_schemas_are_one_table }
    reshape::types {
        every_type_at_every_depth_is_read_back_exactly_by_trino_and_spark_in_two_zones,
        records_inside_arrays_keep_their_order_their_nulls_and_their_emptiness,
    }
    spine::ownership {
        another_source_or_other_keys_need_start_over,
        a_location_that_another_table_owns_is_refused_even_when_starting_over,
    }
    spine::tables { ingestion_time_becomes_a_key, empty_tables_are_readable_and_fill_later }
    commands::verify_damage { stale_missing_and_extra_partitions_fail_and_archived_ones_do_not }
    commands::verify_sound { every_route_passes_and_nothing_is_written }
);
