package sandbox

import (
	"errors"
	"syscall"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/supervisor"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// This file is the wrapper's part in a stop. supervisor/stop.go has the rest.

// prepareStop finds the host that a denial would stop. If that host records replies, it puts a filter before them,
// whose certificate the plugin is given in attr.
func (s *Sandbox) prepareStop(attr *syscall.ProcAttr) (host supervisor.Host, err error) {
	if !s.Supervised.Has(func(l denial.Layer) bool { return l.Denials == policy.Stop }) {
		return host, nil
	}
	host = supervisor.FindHost(s.Spec.Host.Pid)
	if !host.Work.ChangesState() {
		return host, nil
	}
	if err := host.CheckStoppable(); err != nil {
		return host, err
	}
	if !hosts.SpeaksProviderGRPC(attr.Env) {
		return host, nil
	}
	host.RepliesFiltered = true
	s.filter = &replyFilter{IsStopped: func() bool { return s.supervisor.HasStopped() }}
	if hostCert := environ.Get(attr.Env, hosts.ClientCert); hostCert != "" {
		ownCert, err := s.filter.MeetHost(hostCert)
		attr.Env = environ.With(attr.Env, hosts.ClientCert+"="+ownCert)
		return host, err
	}
	return host, nil
}

// filterReplies returns what carries the plugin's connections in a relay's place, or nil. It puts the filter's
// certificate in the handshake.
func (s *Sandbox) filterReplies(line *launch.Handshake) (launch.Carry, error) {
	if s.filter == nil {
		return nil, nil
	} else if !line.IsSocketFile() {
		return nil, errors.New("does not listen on a socket file, which a stop needs in order to read its replies")
	}
	const certField = 1
	extra := make([]string, max(len(line.Extra), certField+1))
	copy(extra, line.Extra)
	ownCert, err := s.filter.MeetProvider(extra[certField])
	extra[certField], line.Extra = ownCert, extra
	return s.filter.Carry, err
}
