package executable

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReadBuild(t *testing.T) {
	require.Equal(t, Build{Go: true, Package: "github.com/plugin-shim/plugin-shim/internal/sys/executable.test"},
		ReadBuild("/proc/self/exe"))
	require.Zero(t, ReadBuild("/bin/sh"))
	require.Zero(t, ReadBuild("/dev/zero"))
}

func FuzzBuildInfo(f *testing.F) {
	header, sentinel := "\xff Go buildinf:\x08\x02"+strings.Repeat("\x00", 16), strings.Repeat("s", 16)
	f.Add([]byte(header + "\x02go\x27" + sentinel + "path\tp\n" + sentinel))
	f.Add([]byte(header + "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, section []byte) {
		if info := inlineBuildInfo(section); info != nil {
			require.Contains(t, string(section), info.Path)
		}
	})
}
