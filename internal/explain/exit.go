package explain

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file explains why a program did not start, or how it ended, with a cause and a remedy. Where the evidence names
// no cause, it states only the facts.
//
// A new cause is a new case in endedEarly or crashed.

// exit is the evidence of how a plugin ended.
type exit struct {
	File      executable.File
	Status    syscall.WaitStatus
	LastWords string
	OOMKills  int    // in its cgroup, while it ran
	Through   string // the wrapper or sandbox that started it, if any
	Tasks     proc.TaskLimits

	GoSignal   string // the signal that Go's runtime has named in a crash
	HasGoTrace bool   // its stderr ends in the stacks of goroutines
}

// name is the plugin's. A wrapper shares its status and output with the plugin,
// so either may be the one that failed.
func (e exit) name() string {
	if e.Through != "" {
		return filepath.Base(e.File.Path) + " (started through " + e.Through + ")"
	}
	return filepath.Base(e.File.Path)
}

// endedEarly explains an end that came before the handshake.
func endedEarly(e exit) *finding.Finding {
	name := e.name()
	found := &finding.Finding{
		Kind:   finding.ErrNoHandshake,
		Cause:  name + " " + e.how() + " before its handshake",
		Status: finding.ExitStatus(e.Status),
	}
	notExecuted := found.Status == finding.StatusCantRun || found.Status == finding.StatusNotFound
	switch library, unfit := missingLibrary(e.LastWords), executable.Unfit(e.File); {
	case e.Through != "" && unfit != nil && notExecuted:
		found.Cause, found.Remedy = unfit.Cause, unfit.Remedy
	case outOfThreads(e.LastWords):
		found.Cause, found.Remedy = name+" could not start a thread or process"+e.Tasks.Describe(), proc.MoreTasks
	case e.outOfMemory():
		found.Kind, found.Remedy = errors.Join(found.Kind, finding.ErrOutOfMemory), moreMemory
	case e.needsGlibc():
		found.Cause += ", saying: " + e.LastWords
		found.Remedy = "that is musl's loader, and the plugin seems to be built for glibc: " +
			"use a static or musl build, install gcompat, or use an image with glibc"
	case library != "":
		found.Cause = name + " needs the shared library " + library + ", which is missing"
		found.Remedy = "install that, add its directory to LD_LIBRARY_PATH, or use a static build"
	case e.Status.Signaled() && e.File.Format == executable.DamagedELF:
		found.Cause += ", and is " + string(executable.DamagedELF)
		found.Remedy = executable.Reinstall
	case e.File.System != "":
		found.Cause += "; it " + e.File.BuiltFor()
		found.Remedy = executable.InstallBuild
	case e.LastWords == "":
		found.Cause += ", and printed nothing"
	default:
		found.Cause += ", saying: " + e.LastWords
		found.Remedy = seeDebugLog
	}
	return found
}

// NoDescription explains why a plugin did not answer Packer's describe.
func NoDescription(why error) error {
	return fmt.Errorf("Packer will call this plugin not installed: %w", why) //nolint:staticcheck // a name
}

// What is known of Go's FIPS-only mode.
const (
	FIPSCause  = "GODEBUG=fips140=only forbids the key exchange that Go's TLS prefers"
	FIPSRemedy = "set GODEBUG=fips140=only,tlsmlkem=0"
)

// crashed explains an end after the handshake. It returns nil where hosts explain that themselves, as they do Ctrl-C
// and a Go panic.
func crashed(e exit) *finding.Finding {
	const goGivesUp = 2 // the status after a panic, or a signal that Go's runtime has caught
	found := &finding.Finding{Cause: e.name() + " " + e.how() + " while in use", Remedy: seeDebugLog}
	switch status := e.Status.ExitStatus(); {
	case e.outOfMemory():
		found.Kind, found.Remedy = finding.ErrOutOfMemory, moreMemory
	case e.Status.Signaled():
		found.Remedy = "the system log (dmesg) may say why"
	case status == goGivesUp && e.HasGoTrace && e.Tasks.Tight(): // the first line of a long trace is gone by now
		return proc.MaybeOutOfTasks(e.name()+" crashed", e.Tasks)
	case status == goGivesUp && e.GoSignal != "":
		found.Cause, found.Remedy = e.name()+" crashed on "+e.GoSignal+" while in use", signalHints[e.GoSignal]+seeDebugLog
	case status == goGivesUp && e.HasGoTrace, status == finding.StatusSignalBase+int(unix.SIGINT):
		return nil
	case e.LastWords != "":
		found.Cause += ", saying: " + e.LastWords
	default:
		found.Cause += ", and shim could not see why"
		found.Remedy = "go-plugin sends a plugin's stdout straight to the host, whose log (TF_LOG=debug) may have it"
	}
	return found
}

var signalHints = map[string]string{
	"SIGILL": "it may need a newer processor than this machine has, or than its emulator offers; ",
	"SIGBUS": "check that its file was not overwritten in mid-run, and that no disk is full; ",
}

const (
	seeDebugLog = "the host's debug log (TF_LOG=debug) has its full output"
	moreMemory  = "raise the memory limit, or use fewer provider aliases, each of which is a process"
)

// OutOfMemory adds to the cause of a plugin's death how many copies of it were running.
func OutOfMemory(cause, name string, copies int) error {
	if copies < 2 {
		return &finding.Finding{Cause: cause, Remedy: "raise the memory limit: only 1 copy of " + name + " was running"}
	}
	remedy := fmt.Sprintf("%s: %d copies of %s were running", moreMemory, copies, name)
	return &finding.Finding{Cause: cause, Remedy: remedy}
}

// oomKills is how many processes the out-of-memory killer has taken from this
// process's memory cgroup. It is 0 where the cgroup does not show it.
func oomKills() int {
	for _, file := range proc.CgroupFiles("memory", "memory.oom_control", "memory.events") {
		if number := proc.WordAfter(proc.Read(file), "\noom_kill "); number != "" {
			kills, _ := strconv.Atoi(number)
			return kills
		}
	}
	return 0
}

func (e exit) outOfMemory() bool { return e.OOMKills > 0 && e.Status.Signal() == unix.SIGKILL }

func (e exit) how() string {
	switch {
	case e.outOfMemory():
		return "was killed by the out-of-memory killer (SIGKILL, and its cgroup counted an OOM kill)"
	case e.Status.Signaled():
		return "was killed by " + cmp.Or(unix.SignalName(e.Status.Signal()), e.Status.Signal().String())
	}
	return fmt.Sprintf("exited with status %d", e.Status.ExitStatus())
}

// These start the complaints of musl's loader, which prints one for each library or symbol that it lacks.
const (
	muslLacksLibrary = "Error loading shared library "
	muslLacksSymbol  = "Error relocating "
)

// needsGlibc reports whether musl's loader lacks a symbol, or a library that is part of glibc.
func (e exit) needsGlibc() bool {
	if strings.HasPrefix(e.LastWords, muslLacksSymbol) {
		return strings.HasSuffix(e.LastWords, ": symbol not found")
	}
	return strings.HasPrefix(e.LastWords, muslLacksLibrary+"ld-linux") ||
		strings.HasPrefix(e.LastWords, muslLacksLibrary+"libresolv.so")
}

// missingLibrary reads the complaint of glibc's or musl's loader.
func missingLibrary(words string) string {
	for _, prefix := range []string{"error while loading shared libraries: ", muslLacksLibrary} {
		if _, rest, ok := strings.Cut(words, prefix); ok && strings.Contains(rest, "No such file") {
			library, _, _ := strings.Cut(rest, ":")
			return library
		}
	}
	return ""
}

// WrongVersion explains a protocol version that is not among those that the
// host offered (a list with commas), or returns nil.
func WrongVersion(name, version, offered string) *finding.Finding {
	versions := strings.Split(offered, ",")
	number := func(v string) string { return strings.TrimLeft(strings.TrimSpace(v), "0") }
	if offered == "" || slices.ContainsFunc(versions, func(v string) bool { return number(v) == number(version) }) {
		return nil
	}
	slices.Sort(versions)
	return &finding.Finding{
		Cause: fmt.Sprintf("%s speaks plugin protocol %s, and the host offers only %s",
			name, version, strings.Join(versions, " and ")),
		Remedy: "use releases of the plugin and the host that share a protocol",
	}
}

func outOfThreads(words string) bool {
	return strings.Contains(words, "failed to create new OS thread") || strings.Contains(words, "pthread_create failed")
}
