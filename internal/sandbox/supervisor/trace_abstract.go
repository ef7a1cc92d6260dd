package supervisor

import (
	"encoding/binary"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
)

// refusedAbstract is for a connect that has failed with EPERM, as Landlock refuses another program's abstract socket.
func (t *fileTracer) refusedAbstract(th *thread) error {
	a, memory := &th.attempt, t.memory.Reset(th.id)
	address := memory.Fill(make([]byte, max(3, min(a.args[2], unix.SizeofSockaddrUnix))), a.args[1])
	if binary.NativeEndian.Uint16(address) == unix.AF_UNIX && address[2] == 0 {
		name := strings.ReplaceAll(string(address[2:]), "\x00", "@")
		t.report(th.id, denial.Use{Kind: denial.Connect, What: name, Refused: true})
	}
	return memory.Err
}
