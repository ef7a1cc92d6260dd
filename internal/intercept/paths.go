package intercept

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// guessPath names a program whose memory is closed to us.
func (tr *tracer) guessPath(t *task) string {
	if t.next != "" || !tr.procWorks {
		return t.next
	}
	if path, err := os.Readlink(procDir(t.tid) + "/exe"); err == nil {
		return path
	}
	name, _ := os.ReadFile(procDir(t.tid) + "/comm")
	return strings.TrimSpace(string(name))
}

// view returns the name by which the watcher finds what t calls path.
func (tr *tracer) view(t *task, path string) string {
	if !tr.procWorks {
		return path
	}
	if rest, ok := ownPath(path); ok {
		return procDir(t.tid) + rest
	}
	dir := procDir(t.tid) + "/root"
	if !filepath.IsAbs(path) {
		dir = procDir(t.tid) + "/cwd/"
	}
	if unix.Access(dir, unix.F_OK) != nil {
		return path // the process is not dumpable
	}
	return dir + path
}

// ownPath returns the part after /proc/self of a path that means something
// else to each process.
func ownPath(path string) (rest string, ok bool) {
	if strings.HasPrefix(path, "/dev/fd/") {
		return strings.TrimPrefix(path, "/dev"), true
	}
	return strings.TrimPrefix(path, "/proc/self"), strings.HasPrefix(path, "/proc/self/")
}

func procDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// stablePath returns a name of the plugin that the wrapper will understand.
// /proc/self/exe would name the wrapper, and a memfd is closed by then.
func (tr *tracer) stablePath(t *task, path string) string {
	if rest, ok := ownPath(path); ok && tr.procWorks && t.parent != nil {
		mine, _ := os.Stat(procDir(t.tid) + rest)
		if parents, err := os.Stat(procDir(t.parent.pid) + rest); err == nil && os.SameFile(mine, parents) {
			return procDir(t.parent.pid) + rest
		}
	}
	if !strings.Contains(path, "/") || strings.HasPrefix(path, "-") {
		return "./" + path // neither a name to look up nor a flag
	}
	return path
}
