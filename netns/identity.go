package netns

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// MapIDs gives the helper the caller's own ids. Go's UidMappings would do, but
// writes to the wrong process under another pid namespace's /proc.
func MapIDs(procPid string) error {
	dir := "/proc/" + procPid + "/"
	files := [][2]string{
		{"setgroups", "deny"},
		{"uid_map", fmt.Sprintf("%d %[1]d 1", os.Geteuid())},
		{"gid_map", fmt.Sprintf("%d %[1]d 1", os.Getegid())},
	}
	// Root keeps its power over other users' files only if they are mapped too.
	const setIDs = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	if os.Geteuid() == 0 && proc.PermittedCapabilities()&setIDs == setIDs {
		files = [][2]string{{"uid_map", mirror("uid_map")}, {"gid_map", mirror("gid_map")}}
	}
	for _, file := range files {
		if err := os.WriteFile(dir+file[0], []byte(file[1]), 0); err != nil {
			return Explain(err)
		}
	}
	return nil
}

// mirror maps every id of this namespace to itself.
func mirror(file string) string {
	own, _ := os.ReadFile("/proc/self/" + file)
	var ranges strings.Builder
	for line := range strings.Lines(string(own)) {
		if f := strings.Fields(line); len(f) == 3 {
			fmt.Fprintln(&ranges, f[0], f[0], f[2])
		}
	}
	return ranges.String()
}

// capabilityLimit is the bounding set for a new user namespace. That starts with all
// capabilities, and the program must not have more there than it would have here.
func capabilityLimit() proc.Capabilities {
	if os.Geteuid() == 0 {
		return proc.BoundingCapabilities() & proc.PermittedCapabilities()
	}
	return proc.BoundingCapabilities()
}
