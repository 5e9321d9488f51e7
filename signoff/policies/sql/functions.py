"""Each dialect's built-in functions that only read."""

_EVERYWHERE = """
    count sum avg min max row_number rank dense_rank percent_rank cume_dist ntile lag lead
    first_value last_value nth_value coalesce nullif cast abs round ceil ceiling floor sign mod
    power pow sqrt exp ln log log10 pi sin cos tan asin acos atan atan2 degrees radians lower upper
    length octet_length trim ltrim rtrim substr substring replace concat concat_ws format date time
    json_array json_object
"""
_ON_SERVERS = """
    greatest least extract position char_length character_length bit_length left right lpad rpad
    reverse repeat ascii md5 now timestamp regexp_replace regexp_like regexp_substr regexp_instr
    stddev stddev_pop stddev_samp variance var_pop var_samp bit_and bit_or bit_xor version
    current_timestamp grouping row
"""
_POSTGRES = """
    string_agg array_agg bool_and bool_or every percentile_cont percentile_disc mode corr covar_pop
    covar_samp regr_slope regr_intercept regr_r2 regr_count width_bucket trunc div cbrt random
    num_nulls num_nonnulls date_trunc date_part date_bin age make_date make_time make_timestamp
    make_timestamptz make_interval justify_days justify_hours justify_interval timezone isfinite
    clock_timestamp statement_timestamp to_char to_date to_timestamp to_number daterange tsrange
    tstzrange int4range int8range numrange initcap split_part strpos btrim starts_with translate
    overlay chr encode decode sha256 to_hex quote_ident quote_literal regexp_match regexp_matches
    regexp_count regexp_split_to_array regexp_split_to_table to_tsvector to_tsquery plainto_tsquery
    phraseto_tsquery websearch_to_tsquery ts_rank ts_rank_cd ts_headline array array_length
    array_lower array_upper array_position array_positions array_append array_prepend array_cat
    array_remove array_replace array_to_string array_to_json string_to_array cardinality unnest
    generate_series generate_subscripts row_to_json to_json to_jsonb jsonb_pretty jsonb_set
    jsonb_path_query jsonb_path_query_array jsonb_path_query_first jsonb_path_exists
    current_database current_schema current_schemas current_setting pg_typeof pg_size_pretty
    pg_relation_size pg_table_size pg_indexes_size pg_total_relation_size pg_database_size
    pg_column_size format_type obj_description col_description to_regclass pg_get_constraintdef
    pg_get_expr pg_get_indexdef pg_get_userbyid pg_get_viewdef pg_table_is_visible gen_random_uuid
"""
_POSTGRES_JSON = """
    agg object_agg build_object build_array array_length array_elements array_elements_text each
    each_text object_keys typeof extract_path extract_path_text strip_nulls to_record to_recordset
"""
_MYSQL = """
    group_concat any_value std if ifnull isnull convert truncate rand log2 instr locate mid lcase
    ucase char field find_in_set substring_index strcmp hex unhex sha1 sha2 crc32 match curdate
    curtime current_date current_time utc_date utc_timestamp year quarter month monthname week
    weekday weekofyear yearweek day dayname dayofmonth dayofweek dayofyear last_day hour minute
    second date_add date_sub adddate subdate datediff timediff timestampadd timestampdiff to_days
    makedate time_to_sec sec_to_time convert_tz date_format time_format str_to_date unix_timestamp
    from_unixtime json_extract json_unquote json_length json_contains json_keys json_type json_valid
    json_arrayagg json_objectagg database schema uuid bin_to_uuid uuid_to_bin values
"""
_SQLITE = """
    group_concat string_agg total iif ifnull typeof random trunc log2 instr printf char unicode hex
    quote datetime julianday strftime unixepoch timediff json json_extract json_array_length
    json_type json_valid json_group_array json_group_object json_each json_tree sqlite_version
    pragma_table_info pragma_table_xinfo pragma_index_list pragma_index_info pragma_foreign_key_list
"""

FUNCTIONS = {
    "postgres": frozenset((_EVERYWHERE + _ON_SERVERS + _POSTGRES).split())
    | {f"{kind}_{name}" for kind in ("json", "jsonb") for name in _POSTGRES_JSON.split()},
    "mysql": frozenset((_EVERYWHERE + _ON_SERVERS + _MYSQL).split()),
    "sqlite": frozenset((_EVERYWHERE + _SQLITE).split()),
}
BARE = {"user", "session_user", "system_user", "localtime", "localtimestamp"}
"""Called without brackets, so that sqlglot may take one for a column or a table."""
BARE |= {f"current_{name}" for name in ("user", "role", "catalog", "schema")}
BARE |= {f"{zone}_{name}" for zone in ("current", "utc") for name in ("date", "time", "timestamp")}
