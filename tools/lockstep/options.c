/* A subcommand's flags and its --help, from one table. */
#include "tools/lockstep/command.h"

#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPTIONS = 64, FIRST_CODE = 256, HELP_COLUMN = 24 };

static bool is_output(const command_option *option) {
    return strcmp(option->name, "output") == 0;
}

static void print_option(const command_option *option) {
    int width = printf("  %s--%s %s", is_output(option) ? "-o, " : "", option->name,
                       option->value ? option->value : "");
    printf("%*s", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "");
    for (const char *c = option->help; *c; c++) {
        putchar(*c);
        if (*c == '\n')
            printf("%*s", HELP_COLUMN, "");
    }
    putchar('\n');
}

static void print_help(const command_syntax *syntax, const char *name) {
    printf("Usage: lockstep %s %s\n\n%s\n\n", name, syntax->usage, syntax->about);
    for (const command_option *option = syntax->options; option && option->name; option++)
        print_option(option);
    print_option(&(command_option){.name = "help", .help = "show this text"});
}

static lk_status store_number(const command_option *option, const char *text) {
    char *end;
    errno = 0;
    int64_t integer = option->integer ? strtoll(text, &end, 10) : 0;
    double number = option->integer ? (double)integer : strtod(text, &end);
    if (end == text || *end || errno || !isfinite(number))
        return lk_fail(LK_BAD_INPUT, "--%s takes a %snumber, not '%s'", option->name,
                       option->integer ? "whole " : "", command_printable(text).text);
    if (option->low != option->high && (number < option->low || number > option->high))
        return lk_fail(LK_BAD_INPUT, "--%s must be from %.15g to %.15g, not %s", option->name,
                       option->low, option->high, command_printable(text).text);
    if (option->integer)
        *option->integer = integer;
    else
        *option->number = number;
    return LK_OK;
}

static lk_status store(const command_option *option, const char *text, bool repeated) {
    if (option->on) {
        *option->on = true;
        return LK_OK;
    }
    if (repeated)
        return lk_fail(LK_BAD_INPUT, "--%s is given twice", option->name);
    if (!option->text)
        return store_number(option, text);
    *option->text = text;
    return LK_OK;
}

static lk_status refuse_flag(int code, char **argv) {
    char letter[] = {'-', (char)optopt, '\0'};
    bool is_letter = optopt > 0 && optopt < FIRST_CODE;
    return lk_fail(LK_BAD_INPUT, "%s %s; see 'lockstep %s --help'",
                   command_printable(is_letter ? letter : argv[optind - 1]).text,
                   code == ':'            ? "needs a value"
                   : optopt >= FIRST_CODE ? "is wrong: that flag takes no value"
                                          : "is not a flag of this command",
                   argv[0]);
}

lk_status command_parse(const command_syntax *syntax, int argc, char **argv,
                        command_operands *operands) {
    const command_option *options = syntax->options;
    struct option table[MAX_OPTIONS + 2] = {{0}};
    bool given[MAX_OPTIONS] = {0};
    int count = 0, output = -1;
    for (; options && options[count].name && count < MAX_OPTIONS; count++) {
        int argument = options[count].on ? no_argument : required_argument;
        table[count] = (struct option){options[count].name, argument, NULL, FIRST_CODE + count};
        if (is_output(&options[count]))
            output = count;
    }
    table[count] = (struct option){"help", no_argument, NULL, 'h'};

    for (int code; (code = getopt_long(argc, argv, output < 0 ? ":h" : ":ho:", table, NULL)) > 0;) {
        if (code == 'h') {
            if (command_is_first_rank())
                print_help(syntax, argv[0]);
            command_exit(LK_OK);
        }
        if (code == '?' || code == ':')
            return refuse_flag(code, argv);
        int index = code == 'o' ? output : code - FIRST_CODE;
        LK_TRY(store(&options[index], optarg, given[index]));
        given[index] = true;
    }

    *operands = (command_operands){argc - optind, argv + optind};
    if (operands->count < syntax->min_operands || operands->count > syntax->max_operands)
        return lk_fail(LK_BAD_INPUT, "too %s arguments; usage: lockstep %s %s",
                       operands->count < syntax->min_operands ? "few" : "many", argv[0],
                       syntax->usage);
    for (int i = 0; i < count; i++)
        if (options[i].required && !given[i])
            return lk_fail(LK_BAD_INPUT, "--%s is missing; usage: lockstep %s %s", options[i].name,
                           argv[0], syntax->usage);
    return LK_OK;
}
