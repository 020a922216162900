/* A subcommand's table of options, handed to the parser that the trainers use. */
#include "src/train/flags.h"
#include "tools/lockstep/command.h"

#include <math.h>
#include <string.h>

/* Text values point into these until the process ends. */
static lk_flag_table table = {.like_getopt = true, .hides_defaults = true};
static const char *config_file;

static lk_flag_spec spec_for(const command_option *option) {
    bool bounded = option->low != option->high;
    lk_flag_spec spec = {.name = option->name,
                         .help = option->help,
                         .least = bounded ? option->low : -INFINITY,
                         .most = bounded ? option->high : INFINITY,
                         .choices = option->value,
                         .letter = strcmp(option->name, "output") == 0 ? 'o' : '\0'};
    spec.type = option->on        ? LK_FLAG_SWITCH
                : option->text    ? LK_FLAG_TEXT
                : option->integer ? LK_FLAG_INTEGER
                                  : LK_FLAG_NUMBER;
    spec.value = option->on        ? (void *)option->on
                 : option->text    ? (void *)option->text
                 : option->integer ? (void *)option->integer
                                   : option->number;
    return spec;
}

static lk_status fill_table(const command_option *options) {
    for (const command_option *option = options; option && option->name; option++)
        LK_TRY(lk_flags_add(&table, spec_for(option)));
    if (table.count == 0)
        return LK_OK;
    return lk_flags_add(&table, (lk_flag_spec){"config", LK_FLAG_CONFIG, &config_file,
                                               "flags from a file; the command line wins",
                                               .choices = "FILE"});
}

lk_status command_parse(const command_syntax *syntax, int argc, char **argv,
                        command_operands *operands) {
    LK_TRY(fill_table(syntax->options));
    if (lk_flags_ask_for_help(argc, argv)) {
        if (command_is_first_rank()) {
            printf("Usage: lockstep %s %s\n\n%s\n\n", argv[0], syntax->usage, syntax->about);
            lk_flags_print_help(&table, stdout);
        }
        command_exit(LK_OK);
    }
    table.help = command_format("'lockstep %s --help'", argv[0]);
    operands->items = argv + 1;
    LK_TRY(lk_flags_parse_operands(&table, argc, argv, &operands->count));
    argv[1 + operands->count] = NULL;
    if (operands->count < syntax->min_operands || operands->count > syntax->max_operands)
        return lk_fail(LK_BAD_INPUT, "too %s arguments; usage: lockstep %s %s",
                       operands->count < syntax->min_operands ? "few" : "many", argv[0],
                       syntax->usage);
    for (size_t i = 0; i + 1 < table.count; i++)
        if (syntax->options[i].required && !table.spec[i].given)
            return lk_fail(LK_BAD_INPUT, "--%s is missing; usage: lockstep %s %s",
                           table.spec[i].name, argv[0], syntax->usage);
    return LK_OK;
}
