package channel

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Wrap is a command line of `shim wrap --channel`, by its flags.
type Wrap struct {
	Transport, Dir                string
	SharedTmp, Tmpfs, KeepOrphans bool
	Offline                       []string
	Log                           string
}

// Args returns the command line for a channel at descriptor fd. Without a plugin, wrap only checks its settings.
func (w Wrap) Args(fd int, plugin ...string) []string {
	args := []string{
		"shim", "wrap", Flag + strconv.Itoa(fd), "--keep-logs", "--shared-tmp=" + strconv.FormatBool(w.SharedTmp),
	}
	for _, flag := range [][2]string{
		{"transport", w.Transport}, {"dir", w.Dir}, {"offline", strings.Join(w.Offline, ",")}, {"log", w.Log},
		{"tmpfs", strconv.FormatBool(w.Tmpfs)}, {"keep-orphans", strconv.FormatBool(w.KeepOrphans)},
	} {
		if flag[1] != "" {
			args = append(args, "--"+flag[0]+"="+flag[1])
		}
	}
	if len(plugin) == 0 {
		return args
	}
	return slices.Concat(args, []string{"--", environ.AsPath(plugin[0])}, plugin[1:])
}

// FindShim returns the binary that a Go host is to use: the one that it names, the enclosing run's, or the one on PATH.
// If the enclosing run's has been replaced or removed since, it is the file that the run began as.
func FindShim(named string) (string, error) {
	enclosing, origin := os.Getenv(EnclosingVariable), proc.EnclosingOrigin()
	name := cmp.Or(named, enclosing, "shim")
	if exe := origin.Exe(); exe != "" && (name == enclosing || name == origin.Path) && !paths.SameFile(name, exe) {
		return exe, nil
	}
	path, err := exec.LookPath(name)
	if err != nil {
		cause := "isolation and KeepOrphans need the shim binary: " + err.Error()
		return "", &finding.Finding{Kind: finding.ErrNotIsolated, Cause: cause}
	}
	return filepath.Abs(path)
}

// policyTexts has the policies that this process has read, by their absolute paths.
var policyTexts sync.Map

// ReadPolicy reads a policy file once in the life of a process, so that no plugin can loosen it for the next.
func ReadPolicy(file string) (Policy, error) {
	const overTheLimit = 1<<20 + 1 // which wrap then refuses
	file, err := filepath.Abs(file)
	if err != nil {
		return Policy{}, err
	}
	if known, ok := policyTexts.Load(file); ok {
		return known.(Policy), nil
	}
	opened, err := os.Open(file)
	if err != nil {
		return Policy{}, fmt.Errorf("%s can't be read: %w", file, errors.Unwrap(err))
	}
	defer func() { _ = opened.Close() }()
	text, err := io.ReadAll(io.LimitReader(opened, overTheLimit))
	if err != nil {
		return Policy{}, fmt.Errorf("%s can't be read: %w", file, errors.Unwrap(err))
	}
	first, _ := policyTexts.LoadOrStore(file, Policy{File: file, Text: string(text)})
	return first.(Policy), nil
}
