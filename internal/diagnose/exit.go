package diagnose

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Exit is the evidence of how a plugin ended.
type Exit struct {
	File      File
	Status    syscall.WaitStatus
	LastWords string
	OOMKills  int // in its cgroup, while it ran
}

// ExitStatus is a process's status as a shell reports it.
func ExitStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return StatusSignalBase + int(status.Signal())
	}
	return status.ExitStatus()
}

// EndedEarly explains an end that came before the handshake.
func EndedEarly(e Exit) *Finding {
	name := filepath.Base(e.File.Path)
	found := &Finding{Cause: name + " " + e.how() + " before its handshake", Status: ExitStatus(e.Status)}
	switch library := missingLibrary(e.LastWords); {
	case e.outOfMemory():
		found.Remedy = moreMemory
	case library != "":
		found.Cause = name + " needs the shared library " + library + ", which is missing"
		found.Remedy = "install that, add its directory to LD_LIBRARY_PATH, or use a static build"
	case e.Status.Signaled() && e.File.Format == damagedELF:
		found.Cause += ", and is " + string(damagedELF)
		found.Remedy = reinstall
	case e.File.System != "":
		found.Cause += "; it " + builtFor(e.File)
		found.Remedy = installBuild
	case e.LastWords == "":
		found.Cause += ", and printed nothing"
	default:
		found.Cause += ", saying: " + e.LastWords
		found.Remedy = "the host's debug log (TF_LOG=debug) has its full output"
	}
	return found
}

// Killed explains a death by signal in mid-run.
func Killed(e Exit) *Finding {
	found := &Finding{Cause: filepath.Base(e.File.Path) + " " + e.how() + " while in use"}
	if e.outOfMemory() {
		found.Remedy = moreMemory
	} else {
		found.Remedy = "the system log (dmesg) may say why"
	}
	return found
}

const moreMemory = "raise the memory limit, or lower the host's parallelism"

func (e Exit) outOfMemory() bool { return e.OOMKills > 0 && e.Status.Signal() == unix.SIGKILL }

func (e Exit) how() string {
	switch {
	case e.outOfMemory():
		return "was killed by the out-of-memory killer (SIGKILL, and its cgroup counted an OOM kill)"
	case e.Status.Signaled():
		return "was killed by " + cmp.Or(unix.SignalName(e.Status.Signal()), e.Status.Signal().String())
	}
	return fmt.Sprintf("exited with status %d", e.Status.ExitStatus())
}

// missingLibrary reads the complaint of glibc's or musl's loader.
func missingLibrary(words string) string {
	for _, prefix := range []string{"error while loading shared libraries: ", "Error loading shared library "} {
		if _, rest, ok := strings.Cut(words, prefix); ok && strings.Contains(rest, "No such file") {
			library, _, _ := strings.Cut(rest, ":")
			return library
		}
	}
	return ""
}

// WrongVersion explains a protocol version that is not among those that the
// host offered (a list with commas), or returns nil.
func WrongVersion(name, version, offered string) *Finding {
	versions := strings.Split(offered, ",")
	number := func(v string) string { return strings.TrimLeft(strings.TrimSpace(v), "0") }
	if offered == "" || slices.ContainsFunc(versions, func(v string) bool { return number(v) == number(version) }) {
		return nil
	}
	slices.Sort(versions)
	return &Finding{
		Cause:  fmt.Sprintf("%s speaks plugin protocol %s, and the host offers only %s", name, version, strings.Join(versions, " and ")),
		Remedy: "use releases of the plugin and the host that share a protocol",
	}
}

// Obsolete explains a three-field handshake.
func Obsolete(name string) *Finding {
	return &Finding{
		Cause:  name + " printed a three-field handshake, so it is too old for any go-plugin host",
		Remedy: "install a newer release of it",
	}
}

// Silent explains a plugin that runs but has not printed its handshake.
func Silent(name string, after time.Duration, lastWords string) *Finding {
	found := &Finding{
		Cause:  fmt.Sprintf("%s has printed no handshake after %.0f s (hosts give up at 60 s)", name, after.Seconds()),
		Remedy: "check that it is a plugin, and what it is waiting for",
	}
	if lastWords != "" {
		found.Cause += ", and last said: " + lastWords
	}
	return found
}
