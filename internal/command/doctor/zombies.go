package doctor

import (
	"fmt"
	"strings"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// checkZombies counts shim's zombies that process 1 does not collect. Some inits
// do that only every second or two, so it waits for that long if there are any.
func checkZombies() []Check {
	isOurs := func(dir string) bool {
		fields := proc.Stat(dir)
		return len(fields) > 1 && fields[0] == "Z" && fields[1] == "1" && strings.HasPrefix(proc.Read(dir+"/comm"), "shim")
	}
	dirs := proc.Processes(isOurs)
	for deadline := time.Now().Add(4 * time.Second); len(dirs) > 0 && isOurs(dirs[0]); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			const detail = "process 1 collects no orphans, so each run leaves a zombie, and %d hold a pid now"
			return []Check{{
				Name: "zombies", Status: Warn, Detail: fmt.Sprintf(detail, len(dirs)),
				Remedy: "give the container an init: docker run --init, or shareProcessNamespace in a pod",
			}}
		}
	}
	return nil
}
