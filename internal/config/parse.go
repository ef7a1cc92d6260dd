package config

import (
	"cmp"
	"errors"
	"flag"
	"io"
	"slices"
	"strings"
)

// ParseFlags takes the flags from the start of args, and returns the rest too.
// The error is flag.ErrHelp if help was asked for.
func ParseFlags(args []string, scope Scope) (flags []Setting, rest []string, err error) {
	var misplaced error
	set := flag.NewFlagSet("", flag.ContinueOnError)
	for _, f := range Flags {
		take := func(value string) error {
			if flags = append(flags, Setting{f.Name, value}); !scope(f) {
				misplaced = errors.New("--" + f.Name + " is a flag of run, not of wrap")
			}
			return nil
		}
		if f.Value == "" {
			set.BoolFunc(f.Name, "", take)
		} else {
			set.Func(f.Name, "", take)
		}
	}
	err = Parse(set, args)
	rest = set.Args()
	// "--tmpfs true -- terraform apply" would run true, and seem to succeed.
	if n := len(args) - len(rest); err == nil && n > 0 && len(rest) > 1 && (rest[0] == "true" || rest[0] == "false") &&
		slices.ContainsFunc(Flags, func(f Flag) bool { return f.Value == "" && "--"+f.Name == args[n-1] }) {
		err = errors.New(args[n-1] + " takes no separate value: write " + args[n-1] + "=" + rest[0])
	}
	return flags, rest, cmp.Or(misplaced, err)
}

// Parse is FlagSet.Parse with errors in our own words.
func Parse(set *flag.FlagSet, args []string) error {
	set.SetOutput(io.Discard)
	err := set.Parse(args)
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return err
	}
	words := strings.NewReplacer("flag provided but not defined: ", "unknown flag -", "flag needs an argument: ", "no value given for -")
	return errors.New(words.Replace(err.Error()))
}
