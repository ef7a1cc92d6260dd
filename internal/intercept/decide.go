package intercept

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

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
	case err != nil && t.program.host != noHost:
		tr.giveUp(t, fmt.Errorf("what %s starts can't be read: %w", t.program.path, err))
	case err != nil:
		t.steps = 0
		t.resume(0)
	case c.argv1 == environ.HelperCommand:
		tr.detach(t) // a Go host is isolating the plugin itself
	case isPlugin(c.marks(), t.program.marks):
		tr.redirect(t, r, c)
	case t.program.follow || tr.Hosts.Named(c.path) || tr.judge(t, c.path) != noHost:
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

// judge says whether t starts a host by executing path. A host that executes
// its own file, as Terraform 0.11 and Packer do, is one by any name.
func (tr *tracer) judge(t *task, path string) verdict {
	file := tr.view(t, path)
	if info, err := os.Stat(file); err == nil && t.program.host != noHost && os.SameFile(info, t.program.file) {
		return t.program.host
	}
	return tr.Hosts.judge(path, file)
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
	p := &program{path: path, marks: marks, host: tr.judge(t, path)}
	p.file, _ = os.Stat(tr.view(t, path))
	// Terragrunt may reach Terraform through any script.
	p.follow = tr.Follow && p.host != sureHost || tr.Isolating && fileName(path) == "terragrunt"
	fresh := &task{tid: t.tid, pid: t.tid, program: p}
	tr.tasks[t.tid] = fresh

	switch {
	case t.isPlugin:
		tr.giveUp(fresh, fmt.Errorf("%s appeared as it was being started", path))
	case p.host != noHost && err != nil:
		tr.giveUp(fresh, fmt.Errorf("%s is a 32-bit or execute-only host, whose plugins can't be intercepted", path))
	case p.host != noHost:
		tr.Logger.Debug("tracing a host", "path", path, "pid", t.tid)
		tr.sawHost = tr.sawHost || p.host == sureHost
		fresh.resume(0)
	default:
		tr.checkPrivilege(fresh, err != nil)
		if tr.Follow {
			fresh.resume(0)
		} else {
			tr.detach(fresh)
		}
	}
}

// checkPrivilege warns of a traced program that has just been denied its
// setuid or setgid bit.
func (tr *tracer) checkPrivilege(t *task, unreadable bool) {
	p, what := t.program, ""
	switch {
	case os.Geteuid() == 0:
		return
	case p.file != nil && p.file.Mode()&(os.ModeSetuid|os.ModeSetgid) != 0:
		what = " is setuid or setgid, and"
	case hasCapabilities(tr.view(t, p.path)):
		what = " has file capabilities, and"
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

func hasCapabilities(file string) bool {
	_, err := unix.Getxattr(file, "security.capability", nil)
	return err == nil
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
