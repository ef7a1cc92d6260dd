package diagnose

import (
	"os"
	"strconv"
	"strings"
)

// OOMKills is how many processes the out-of-memory killer has taken from this
// process's memory cgroup. It is 0 where the cgroup does not show it.
func OOMKills() int {
	cgroups, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(cgroups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 {
			continue
		}
		var files []string
		switch controllers, path := fields[1], fields[2]; controllers {
		case "":
			files = []string{path + "/memory.events"}
		case "memory": // a container may have its own v1 cgroup mounted as the root
			files = []string{"/memory" + path + "/memory.oom_control", "/memory/memory.oom_control"}
		}
		for _, file := range files {
			counters, _ := os.ReadFile("/sys/fs/cgroup" + file)
			if _, rest, ok := strings.Cut(string(counters), "\noom_kill "); ok {
				number, _, _ := strings.Cut(rest, "\n")
				kills, _ := strconv.Atoi(number)
				return kills
			}
		}
	}
	return 0
}
