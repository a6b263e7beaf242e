/* What a host asks of the library besides moving data: its log, reports, pools, and waits with a limit. */
#include "world.h"

#include <math.h>
#include <stdatomic.h>

static atomic_int warnings, choices;

static void count_event(void *context, fishplate_log_level level, const char *text) {
    CHECK(context == &warnings && *text && text[strlen(text) - 1] != '\n');
    warnings += level == FISHPLATE_LOG_WARN && strstr(text, "FISHPLATE_WHATEVER_ELSE");
    choices += level == FISHPLATE_LOG_INFO;
}

/* Making a domain warns of the unknown variable. */
static int warnings_of_a_new_domain(void) {
    fishplate_domain *domain;
    warnings = 0;
    OK(fishplate_domain_create(NULL, &domain));
    OK(fishplate_domain_destroy(domain));
    return warnings;
}

static void route_the_log(void) {
    /* The variable has claimed the log for standard error before the host asks for it. */
    setenv("FISHPLATE_LOG", "error", 1);
    CHECK(warnings_of_a_new_domain() == 0);
    OK(fishplate_set_log(NULL, count_event, &warnings));
    CHECK(warnings_of_a_new_domain() == 0);
    OK(fishplate_set_log("warn", count_event, &warnings));
    INVALID(fishplate_set_log("a=b=c", NULL, NULL));
    ERROR_SAYS("a=b=c");
    CHECK(warnings_of_a_new_domain() == 1 && choices == 0);
    OK(fishplate_set_log("off", NULL, NULL));
    CHECK(warnings_of_a_new_domain() == 0);
    OK(fishplate_set_log("info", count_event, &warnings));
}

static void read_a_survey(void) {
    fishplate_survey survey;
    fishplate_report *report;
    INVALID(fishplate_report_survey(NULL, NULL, &report));
    OK(fishplate_report_survey(&(fishplate_settings){.rails = "tcp:lo"}, &survey, &report));
    CHECK(survey.rail_count == 1 && strcmp(survey.rails[0], "tcp") == 0 && survey.fast_path_count > 0);
    const fishplate_interface *loopback = survey.interfaces;
    while (strcmp(loopback->name, "lo") != 0) loopback++;
    CHECK(loopback->is_used && loopback->address_count > 0 && strlen(loopback->addresses[0]) > 0);
    for (size_t i = 0; i < survey.fast_path_count; i++) CHECK(!survey.fast_paths[i].cause == !survey.fast_paths[i].cure);
    bool is_named = false;
    for (size_t i = 0; i < survey.unknown_setting_count; i++) is_named |= !!strstr(survey.unknown_settings[i], "WHATEVER");
    CHECK(is_named);
    OK(fishplate_report_destroy(report));
}

static void lend_blocks(fishplate_domain *domain) {
    fishplate_pool *pool;
    fishplate_pool_facts facts;
    fishplate_region_key key;
    void *blocks[3];
    size_t bytes;
    INVALID(fishplate_pool_create(domain, 0, 8, NULL, &pool));
    OK(fishplate_pool_create(domain, 2, 8, NULL, &pool));
    INVALID(fishplate_pool_withdraw(pool));
    OK(fishplate_pool_destroy(pool));

    OK(fishplate_pool_create(domain, 2, 100, &key, &pool));
    OK(fishplate_region_key_bytes(&key, &bytes));
    for (int i = 0; i < 3; i++) OK(fishplate_pool_lend(pool, &blocks[i]));
    OK(fishplate_pool_give_back(pool, blocks[0]));
    INVALID(fishplate_pool_give_back(pool, blocks[0]));
    INVALID(fishplate_pool_give_back(pool, (char *)blocks[1] + 1));
    INVALID(fishplate_pool_give_back(pool, NULL));
    OK(fishplate_pool_describe(pool, &facts));
    CHECK(bytes == 200 && facts.blocks == 2 && facts.block_bytes == 100 && facts.available == 1);
    CHECK(blocks[0] == facts.memory && blocks[1] == (char *)facts.memory + 100 && !blocks[2]);
    OK(fishplate_pool_destroy(pool));
}

static void wait_for_a_while(fishplate_domain *domain) {
    fishplate_received first = {7, 7}, second;
    fishplate_request request;
    bool done;
    OK(fishplate_recv(g, NULL, 0, rank, 1, &first, &request));
    OK(fishplate_domain_test_for(domain, request, 0.001, &done));
    CHECK(!done);
    INVALID(fishplate_domain_test_for(domain, request, NAN, &done));
    OK(fishplate_domain_set_received(domain, request, &second));
    OK(fishplate_send(g, NULL, 0, rank, 1, NULL));
    OK(fishplate_domain_test_for(domain, request, INFINITY, &done));
    CHECK(done && first.bytes == 7 && second.bytes == 0 && second.from == rank);
    INVALID(fishplate_domain_test_for(domain, request, INFINITY, &done));
    INVALID(fishplate_domain_set_received(domain, request, NULL));
}

static void ask_for_facts(fishplate_domain *domain) {
    fishplate_verbs_counters counters;
    uint32_t launched[2];
    size_t cores[] = {4, 2}, share, count;
    double timeout;
    OK(fishplate_launched_as(&launched[0], &launched[1]));
    OK(fishplate_domain_timeout(domain, &timeout));
    OK(fishplate_domain_verbs_counters(domain, &counters));
    CHECK(launched[0] == rank && launched[1] == size && timeout == atof(getenv("FISHPLATE_TIMEOUT")));
    CHECK(counters.has_device || counters.posts == 0);
    CHECK(fishplate_type_bytes(FISHPLATE_BF16) == 2 && fishplate_type_bytes(99) == 0 && strchr(fishplate_version(), '.'));
    OK(fishplate_share_cores(cores, 2, 1, 3, &share, 1, &count));
    CHECK(count == 1 && share == 4);
    INVALID(fishplate_share_cores(cores, 2, 3, 3, &share, 1, &count));
    INVALID(fishplate_share_cores(cores, 2, 0, 3, NULL, 1, &count));
}

static void join_in_other_ways(void) {
    fishplate_group *other;
    fishplate_unique_id id;
    if (rank == 0) OK(fishplate_unique_id_create_for_this_host(NULL, &id));
    OK(fishplate_broadcast(g, &id, sizeof id, FISHPLATE_U8, 0, NULL));
    OK(fishplate_join_on(NULL, &((fishplate_rendezvous){.id = &id, .rank = rank, .size = size}), &other));
    check_usable(other);
    OK(fishplate_leave(other));
    INVALID(fishplate_join_renumbered(NULL, 1, 1, &other));
    OK(fishplate_join_renumbered(NULL, 0, 1, &other));
    CHECK(fishplate_size(other) == 1);
    OK(fishplate_desert(other));
}

int main(void) {
    setenv("FISHPLATE_WHATEVER_ELSE", "1", 1);
    route_the_log();
    join_world();
    check_usable(g);
    CHECK(choices > 0);
    fishplate_domain *domain;
    OK(fishplate_domain_share(fishplate_group_domain(g), &domain));
    read_a_survey();
    wait_for_a_while(domain);
    ask_for_facts(domain);
    join_in_other_ways();
    leave_world();
    lend_blocks(domain);
    OK(fishplate_domain_destroy(domain));
}
