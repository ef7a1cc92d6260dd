package netns

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// mapIDs gives the helper the caller's own ids. Go's UidMappings would do, but
// writes to the wrong process under another pid namespace's /proc.
func mapIDs(procPid string) error {
	dir := "/proc/" + procPid + "/"
	files := [][2]string{
		{"setgroups", "deny"},
		{"uid_map", fmt.Sprintf("%d %[1]d 1", os.Geteuid())},
		{"gid_map", fmt.Sprintf("%d %[1]d 1", os.Getegid())},
	}
	// Root keeps its power over other users' files only if they are mapped too.
	const setIDs = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	if os.Geteuid() == 0 && permitted()&setIDs == setIDs {
		files = [][2]string{{"uid_map", mirror("uid_map")}, {"gid_map", mirror("gid_map")}}
	}
	for _, file := range files {
		if err := os.WriteFile(dir+file[0], []byte(file[1]), 0); err != nil {
			return err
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

func permitted() uint64 {
	var sets [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return uint64(sets[1].Permitted)<<32 | uint64(sets[0].Permitted)
}

func bounding() (set uint64) {
	for c := range uintptr(64) {
		if in, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, c, 0, 0, 0); in == 1 {
			set |= 1 << c
		}
	}
	return set
}

func members(set uint64) (capabilities []uintptr) {
	for c := range uintptr(64) {
		if set&(1<<c) != 0 {
			capabilities = append(capabilities, c)
		}
	}
	return capabilities
}

// capabilityLimit is the bounding set that keeps a program from having more in
// a new user namespace, which starts with everything, than it would have here.
func capabilityLimit() uint64 {
	if os.Geteuid() == 0 {
		return bounding() & permitted()
	}
	return bounding()
}

// dropCapabilities prepares the calling thread for execve, which then grants
// root the bounding set and any other user nothing.
func dropCapabilities(limit uint64) error {
	for _, c := range members(bounding() &^ limit) {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0); err != nil {
			return err
		}
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0 // which empties the ambient set
	return unix.Capset(&header, &sets[0])
}
