package intercept

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/environ"
)

// syscallStop watches a child between fork and exec. Its fate is decided as it
// enters execve, where a setuid program can still be let go in time.
func (tr *tracer) syscallStop(t *task) {
	t.inSyscall = !t.inSyscall
	switch {
	case t.rewrite != nil:
		tr.finishRewrite(t)
		return
	case t.steps > 0:
		t.steps--
	}
	if !t.inSyscall {
		t.resume(0)
		return
	}
	r, err := readRegisters(t.tid)
	if err == nil && r.number() != unix.SYS_EXECVE && r.number() != unix.SYS_EXECVEAT {
		t.resume(0)
		return
	}
	var c call
	if err == nil {
		c, err = readCall(t.tid, &r)
	}
	switch {
	case errors.Is(err, unix.ESRCH):
	case err != nil && t.program.host:
		tr.giveUp(t, fmt.Errorf("what %s starts can't be read: %w", t.program.path, err))
	case err != nil:
		t.steps = 0
		t.resume(0)
	case isPlugin(c.marks(), t.program.marks):
		tr.redirect(t, r, c)
	case t.program.follow || tr.Hosts.Named(c.path) || tr.runsHost(t, c.path):
		t.next, t.steps = c.path, 0
		t.resume(0)
	default:
		tr.Logger.Debug("letting go", "path", c.path)
		tr.detach(t)
	}
}

// markKeys are variables that a host sets for a plugin. The first two suffice,
// unless someone exported one with the very value that the host gives it.
var markKeys = []string{environ.MinPort, environ.PackerMinPort, environ.Versions, "TF_PLUGIN_MAGIC_COOKIE", "PACKER_PLUGIN_MAGIC_COOKIE"}

func isPlugin(marks, parents []string) bool {
	return slices.ContainsFunc(marks, func(m string) bool { return slices.Contains(markKeys[:2], environ.Key(m)) }) &&
		slices.ContainsFunc(marks, func(m string) bool { return !slices.Contains(parents, m) })
}

// runsHost reports whether t starts a host by executing path. A host that
// executes its own file, as Terraform 0.11 and Packer do, is one by any name.
func (tr *tracer) runsHost(t *task, path string) bool {
	file := tr.view(t, path)
	if info, err := os.Stat(file); err == nil && t.program.host && os.SameFile(info, t.program.file) {
		return true
	}
	return tr.Hosts.include(path, file)
}

// executed sorts out a process that has just become another program.
func (tr *tracer) executed(leader *task) {
	// The thread that called execve has taken over the leader's id.
	t := leader
	if former, err := unix.PtraceGetEventMsg(leader.tid); err == nil && int(former) != leader.tid && tr.tasks[int(former)] != nil {
		t = tr.tasks[int(former)]
		delete(tr.tasks, t.tid)
		t.tid = leader.tid
	}
	path, marks, err := readImage(t.tid)
	if errors.Is(err, unix.ESRCH) {
		return
	} else if err != nil {
		path = tr.guessPath(t)
	}
	host := tr.runsHost(t, path)
	p := &program{path: path, marks: marks, host: host, follow: !host}
	p.file, _ = os.Stat(tr.view(t, path))
	// Terragrunt may reach Terraform through any script.
	p.follow = p.follow || tr.Isolating && fileName(path) == "terragrunt"
	fresh := &task{tid: t.tid, pid: t.tid, program: p}
	tr.tasks[t.tid] = fresh

	switch {
	case t.isPlugin:
		tr.giveUp(fresh, fmt.Errorf("%s appeared as it was being started", path))
	case host && err != nil:
		tr.giveUp(fresh, fmt.Errorf("%s is a 32-bit or execute-only host, whose plugins can't be intercepted", path))
	case host:
		tr.Logger.Debug("tracing a host", "path", path, "pid", t.tid)
		tr.sawHost = true
		fresh.resume(0)
	case tr.Follow:
		tr.checkPrivilege(fresh, err != nil)
		fresh.resume(0)
	default:
		tr.detach(fresh)
	}
}

// checkPrivilege warns of a followed program that has just been denied its
// setuid or setgid bit.
func (tr *tracer) checkPrivilege(t *task, unreadable bool) {
	p, what := t.program, ""
	switch {
	case os.Geteuid() == 0:
		return
	case p.file != nil && p.file.Mode()&(os.ModeSetuid|os.ModeSetgid) != 0:
		what = " is setuid or setgid, and"
	case unreadable && (p.file == nil || !filepath.IsAbs(p.path)):
		what = " can't be read; if it is setuid, it"
	default:
		return
	}
	tr.warnOnce(&diagnose.Finding{
		Cause:  p.path + what + " runs without its privileges while shim follows the script",
		Remedy: "put shim run inside the script, directly before the host",
	})
}

// giveUp deals with a process whose plugins can't be wrapped.
func (tr *tracer) giveUp(t *task, why error) {
	if tr.Strict {
		tr.warnOnce(fmt.Errorf("%w, so it was killed rather than run without the wrapper or isolation", why))
		_ = unix.Kill(t.pid, unix.SIGKILL)
		return
	}
	tr.warnOnce(fmt.Errorf("%w, so it runs unwrapped", why))
	tr.detach(t)
}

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
