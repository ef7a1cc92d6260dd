package supervisor

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// isProbe reports whether the call is one that a program makes unasked, and on which no result of its depends.
func (th *thread) isProbe() bool {
	a := &th.attempt
	if len(a.uses) == 0 {
		return false
	}
	isEach := func(is func(path string) bool) bool {
		return !slices.ContainsFunc(a.uses, func(u use) bool { return !is(u.What) })
	}
	switch u := a.uses[0]; th.program() {
	case "python": // it compiles the source again
		return isEach(isBytecodeCache) && a.action != removesDir && a.action != removes
	case "bash": // at each start, and it closes the file at once
		return u.What == controllingTerminal && a.how.Flags&(unix.O_ACCMODE|unix.O_NONBLOCK) == unix.O_RDWR|unix.O_NONBLOCK
	case "java": // counters for monitoring tools
		return isEach(func(path string) bool { return strings.HasPrefix(path, "/tmp/hsperfdata_") })
	case "ps": // also when it is not asked to show them
		return processFile.MatchString(u.What) && filepath.Base(u.What) == "environ"
	}
	return false
}

func isBytecodeCache(path string) bool {
	name := filepath.Base(path)
	return name == "__pycache__" || filepath.Base(filepath.Dir(path)) == "__pycache__" && strings.Contains(name, ".pyc")
}

// processFile matches the start of a path in a process's directory in /proc.
var processFile = regexp.MustCompile(`^/proc/\d+(/task/\d+)?/`)

// ofAnyProcess makes the use of such a file the same in each run, if the base does not allow it. No rule can name the
// file, so only ignore settles it.
func ofAnyProcess(u denial.Use) denial.Use {
	dir := processFile.FindString(u.What)
	if dir != "" && (u.Refused || u.Kind == denial.Write || isPrivate(dir, u.What[len(dir):])) {
		u.What = "/proc/*/" + u.What[len(dir):]
		u.Asked, u.Needs, u.Key = u.What, u.What, "ignore"
	}
	return u
}

// isPrivate reports whether a file in a process's directory shows its memory, and the process is not the plugin's.
func isPrivate(dir, name string) bool {
	if !slices.Contains([]string{"environ", "mem", "maps", "smaps", "auxv"}, name) {
		return false
	}
	tracer := proc.WordAfter(proc.Read(dir+"status"), "\nTracerPid:")
	return tracer != "" && tracer != strconv.Itoa(os.Getpid())
}
