package harness

import (
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// prebuilt is a directory that holds each program under its name in Build, on a
// machine that has neither Go nor the repository.
var prebuilt = os.Getenv("TEST_PREBUILT")

// outside is set in a test that runs in its own network.
var outside *outerProcess

// outerProcess is the test binary that started this one. It has a network to
// fetch tools and modules with, and the programs that are staged already.
type outerProcess struct {
	mu     sync.Mutex
	socket *os.File
}

// request is a message to the outer process: the arguments of Build or of Tool,
// which it answers with a path, or the end of the test.
type request struct {
	Name, Dir string
	Args      []string
	Tool      string
	WithDeps  bool
	End       *ending
}

type ending struct{ Skipped bool }

func (r request) stage(t testing.TB) string {
	switch {
	case r.WithDeps:
		return toolWithDeps(t, r.Tool)
	case r.Tool != "":
		return Tool(t, r.Tool)
	default:
		return Build(t, r.Name, r.Dir, r.Args...)
	}
}

// stagedElsewhere returns the path of a program that this process can't make,
// or "" if it can.
func stagedElsewhere(t testing.TB, r request) (path string) {
	t.Helper()
	switch {
	case prebuilt != "":
		path = filepath.Join(prebuilt, r.Name)
		require.FileExists(t, path, "only prebuilt programs can be used here, and not %s%s", r.Name, r.Tool)
	case outside != nil:
		outside.mu.Lock()
		defer outside.mu.Unlock()
		require.NoError(t, json.NewEncoder(outside.socket).Encode(r))
		if err := json.NewDecoder(outside.socket).Decode(&path); err != nil {
			t.SkipNow() // the outer process has failed or skipped the test, with the reason
		}
	}
	return path
}

func (o *outerProcess) tellEnd(t testing.TB) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = json.NewEncoder(o.socket).Encode(request{End: &ending{Skipped: t.Skipped()}})
}
