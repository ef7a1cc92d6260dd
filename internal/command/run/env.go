package run

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Syntax is a form of `shim env`'s output.
type Syntax int

// The forms.
const (
	Sh Syntax = iota
	Fish
	GitHub // a line for the file $GITHUB_PATH
)

// linkNames are the hosts that get links. packaging/furnish has them too.
var linkNames = []string{"terraform", "tofu", "terragrunt", "tflint", "packer"}

// Env is `shim env`. It makes a link for each host that is installed, and returns the line that puts the links first
// on PATH.
func Env(syntax Syntax) (string, error) {
	installed := slices.DeleteFunc(slices.Clone(linkNames), func(name string) bool {
		_, err := executable.LookUp(name, IsAnyShim)
		return err != nil
	})
	if len(installed) == 0 {
		return "", &finding.Finding{
			Cause:  "no host is on PATH, out of " + strings.Join(linkNames, ", "),
			Remedy: "run shim env after the host is installed", Status: finding.StatusNotFound,
		}
	}
	dir, err := makeLinks(installed)
	if err != nil {
		return "", err
	}
	return putFirst(dir, syntax), nil
}

// makeLinks returns a directory with just these links. Its name depends on what it holds, so it never changes under
// another shell that uses it.
func makeLinks(names []string) (dir string, err error) {
	shim := proc.OwnOrigin(proc.Origin{}).Path // as it was typed, which outlasts an upgrade that moves the file
	state := cmp.Or(os.Getenv("XDG_STATE_HOME"), os.Getenv("HOME")+"/.local/state")
	places := []string{filepath.Join(state, "plugin-shim"), shortdir.UserDir(os.TempDir())}
	if os.Getenv("XDG_STATE_HOME") == "" && os.Getenv("HOME") == "" {
		places = places[1:]
	}
	var failures []string
	for _, place := range places {
		dir = filepath.Join(place, "links", shortdir.Hash(shim+"\x00"+strings.Join(names, " ")))
		if err = linkAll(place, dir, shim, names); err == nil {
			return dir, nil
		}
		failures = append(failures, fmt.Sprintf("%s (%s)", place, err))
	}
	return "", &finding.Finding{
		Cause:  "the links can't be made in " + strings.Join(failures, " or "),
		Remedy: "set XDG_STATE_HOME to a directory that you can write to",
	}
}

func linkAll(place, dir, shim string, names []string) error {
	if !filepath.IsAbs(place) || strings.ContainsAny(place, ":\r\n") {
		return errors.New("PATH needs an absolute name, without a colon or a line break")
	}
	if err := shortdir.MakeOwn(place); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, name := range names {
		err := os.Symlink(shim, filepath.Join(dir, name))
		if target, _ := os.Readlink(filepath.Join(dir, name)); target != shim {
			return err
		}
	}
	return nil
}

// putFirst spells PATH out only where it has to drop what an earlier `shim env` added.
func putFirst(dir string, syntax Syntax) string {
	isEarlier := func(entry string) bool { return filepath.Dir(filepath.Clean(entry)) == filepath.Dir(dir) }
	words, rest := []string{dir}, []string{"$PATH"}
	if entries := filepath.SplitList(os.Getenv("PATH")); slices.ContainsFunc(entries, isEarlier) {
		words, rest = append(words, slices.DeleteFunc(entries, isEarlier)...), nil
	}
	quote := func(escapes ...string) []string {
		for i, word := range words {
			words[i] = "'" + strings.NewReplacer(escapes...).Replace(word) + "'"
		}
		return append(words, rest...)
	}
	switch syntax {
	case GitHub:
		return dir
	case Fish:
		return "set -gx PATH " + strings.Join(quote(`\`, `\\`, `'`, `\'`), " ")
	}
	return "PATH=" + strings.Join(quote(`'`, `'\''`), ":") + "; export PATH"
}
