package sandbox

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
	"github.com/plugin-shim/plugin-shim/netns"
)

// Start starts the plugin through the helper, and explains a failure.
func (s *Sandbox) Start(command launch.Command, fork launch.Fork) (tmpfs string, err error) {
	s.ownDir = command.OwnDir
	if s.Spec.Tmpfs {
		s.ownDir = netns.TmpfsMountPoint
	}
	tmpfs, err = s.isolate(command, fork)
	if err == nil {
		return tmpfs, nil
	}
	if stopped := s.Wait(); errors.Is(stopped, finding.ErrDenied) {
		return "", stopped
	}
	var refused *os.PathError
	if errors.As(err, &refused) && refused.Op == "exec" {
		return "", executable.NotExecuted(command.Path, command.Attr.Dir, s.Spec.Confined, refused.Err)
	}
	cause, remedy, _ := finding.Split(err)
	return "", &finding.Finding{
		Kind:  errors.Join(finding.ErrNotIsolated, err),
		Cause: s.Spec.Name() + " was not started, as it can't be isolated: " + cause, Remedy: remedy,
	}
}

func (s *Sandbox) isolate(command launch.Command, fork launch.Fork) (tmpfs string, err error) {
	for _, dir := range s.create {
		if err := confine.Create(paths.InDir(s.dir, dir)); err != nil {
			return "", err
		}
	}
	orders := HelperOrders{Path: command.Path, Args: command.Args, Limits: s.limits()}
	if s.Offline || s.Spec.Tmpfs {
		orders.Namespaces = &netns.Config{Offline: s.Offline, Tmpfs: s.Spec.Tmpfs}
	}
	if s.Supervised != nil {
		if err := s.startSupervisor(command.Attr); err != nil {
			return "", err
		}
		orders.LeavesWatcher = s.Spec.Confined && s.Watcher != ""
		orders.Supervisor = &s.supervisor.Attachment
		defer sock.Close(orders.Supervisor.FD)
	}
	// With a ruleset that it shares with its keeper, a confined plugin can ask whether that parent lives.
	ruleset := -1
	if s.Spec.Confined && s.Spec.Host.Pid != 0 && !s.Spec.Tmpfs { // Landlock on the keeper would forbid the mount
		ruleset = confine.SignalScope()
		orders.Limits.SignalsScoped = ruleset >= 0
		defer sock.Close(ruleset)
	}
	forkExec := func(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
		return fork(path, argv, attr, ruleset)
	}
	tmpfs, err = StartHelper(forkExec, proc.SelfExe(), orders, *command.Attr)
	if !errors.Is(err, netns.ErrRefused) || s.Spec.Tmpfs { // only a tmpfs can't do without a namespace
		return tmpfs, err
	}
	s.Spec.Logger.Debug("taking the plugin offline with seccomp, without a loopback", "reason", err)
	orders.Namespaces, orders.Limits = nil, cmp.Or(orders.Limits, &confine.Limits{})
	orders.Limits.UnixOnly = true
	return StartHelper(forkExec, proc.SelfExe(), orders, *command.Attr)
}

// limits adds the plugin's own directory to its rules. Decide can't name that, as its place is chosen only when
// it is made.
func (s *Sandbox) limits() *confine.Limits {
	if !s.Spec.NeedsOwnTmp {
		return nil
	}
	limits := &confine.Limits{Access: slices.Clone(s.Confine)}
	for i, access := range limits.Access {
		if s.ownDir != "" {
			limits.Access[i].Write = append(slices.Clone(access.Write), s.ownDir)
		}
	}
	return limits
}

func (s *Sandbox) startSupervisor(attr *syscall.ProcAttr) (err error) {
	w := *s.Supervised
	w.OwnDir, w.Programs = s.ownDir, nil
	for _, program := range slices.Concat(s.Supervised.Programs, []string{proc.SelfExe()}) {
		file, _ := paths.RealPath(paths.From(w.Dir, program))
		w.Programs = append(w.Programs, file)
	}
	if w.HostDir != "" {
		w.HostDir, _ = paths.RealPath(w.HostDir)
	}
	host, err := s.prepareStop(attr)
	if err != nil {
		return err
	}
	setup := supervisor.Setup{Plugin: &w, Host: host}
	for _, output := range attr.Files[1:3] {
		var st unix.Stat_t
		_ = unix.Fstat(int(output), &st)
		setup.Pipes = append(setup.Pipes, st.Ino)
	}
	s.supervisor, err = supervisor.Start(proc.SelfExe(), setup, s.Tell)
	return err
}

// Approve refuses a handshake that would lead the host round the plugin's isolation.
func (s *Sandbox) Approve(line *launch.Handshake, socket string) (launch.Carry, error) {
	refuse := func(what, remedy string) (launch.Carry, error) {
		return nil, &finding.Finding{Kind: finding.ErrNoHandshake, Cause: s.Spec.Name() + " " + what, Remedy: remedy}
	}
	address := line.Network + " address " + line.Address
	isForeign := func(a confine.Access) bool { return !paths.Covers(a.Write, s.dir, socket) }
	switch {
	case line.IsSocketFile():
		// The relay would lead the host to any socket of the user's.
		if !paths.Contains(s.ownDir, socket) && slices.ContainsFunc(s.Confine, isForeign) {
			return refuse("announced a socket that is not its own: "+cmp.Or(socket, line.Address), "")
		}
	case s.Offline:
		return refuse("is offline, so its host can't reach the "+address+" that it announced",
			"take it out of --offline, or have it listen on a socket file")
	case slices.ContainsFunc(s.Rules, func(r policy.Rule) bool { return r.HasConnect }):
		return refuse("has connect in its rule, so it may not send its host to the "+address, "")
	}
	carry, err := s.filterReplies(line)
	if err != nil {
		return refuse(err.Error(), "")
	}
	if s.supervisor != nil {
		s.supervisor.Serving()
	}
	return carry, nil
}

// Wait is called when the plugin has ended. It returns the cause, if that lies with the supervisor.
func (s *Sandbox) Wait() error {
	if s.supervisor == nil {
		return nil
	}
	return s.supervisor.Wait()
}
