package options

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
			flags = append(flags, Setting{f.Name, value})
			if !scope(f) {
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
	if parsed := len(args) - len(rest); err == nil && parsed > 0 {
		err = strayValue(args[parsed-1], rest)
	}
	return flags, rest, cmp.Or(misplaced, err)
}

// strayValue refuses "--tmpfs true -- terraform apply", which would run the
// program true, and seem to succeed.
func strayValue(lastFlag string, rest []string) error {
	isSwitch := slices.ContainsFunc(Flags, func(f Flag) bool { return f.Value == "" && "--"+f.Name == lastFlag })
	if isSwitch && len(rest) > 1 && (rest[0] == "true" || rest[0] == "false") {
		return errors.New(lastFlag + " takes no separate value: write " + lastFlag + "=" + rest[0])
	}
	return nil
}

// Parse is FlagSet.Parse with errors in our own words.
func Parse(set *flag.FlagSet, args []string) error {
	set.SetOutput(io.Discard)
	err := set.Parse(args)
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return err
	}
	words := strings.NewReplacer("flag provided but not defined: ", "unknown flag -", "flag needs an argument: ",
		"no value given for -")
	return errors.New(words.Replace(err.Error()))
}
