package supervisor

import (
	"bufio"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// Attachment tells the helper how to put itself under the supervisor. On FD the
// helper sends its pid, reads an answer, and then sends the gate's listener, if there is one.
type Attachment struct {
	FD, Pid int
	Files   bool // stop at the calls that take a path
	Gate    *confine.GateMode
}

// answer says whether the helper is traced. If it is not, it goes on unless there is a Refusal.
type answer struct {
	Traced  bool
	Refusal *finding.Finding
}

// Attach is called by the helper, on the thread that is about to execute the plugin.
func (a Attachment) Attach() error {
	conn := os.NewFile(uintptr(a.FD), "supervisor")
	defer func() { _ = conn.Close() }()
	_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(a.Pid), 0, 0, 0) // Yama lets only ancestors trace
	_, _ = fmt.Fprintln(conn, os.Getpid())
	switch reply, err := wire.Read[answer](bufio.NewReader(conn)); {
	case err != nil:
		return errors.New("its supervisor ended early")
	case reply.Refusal != nil:
		return reply.Refusal
	case !reply.Traced && a.Gate != nil && a.Gate.Enforces:
		return confine.RefuseKeyrings()
	case !reply.Traced:
		return nil
	}
	if a.Gate != nil {
		listener, err := confine.InstallGate(*a.Gate)
		if err != nil {
			return err
		}
		if err := unix.Sendmsg(a.FD, []byte{0}, unix.UnixRights(listener), nil, confine.Ungated); err != nil {
			return os.NewSyscallError("sendmsg", err)
		}
	}
	if a.Files {
		return installTrace()
	}
	return nil
}
