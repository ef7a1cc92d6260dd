// Command opens opens and closes the files of a directory in turn, 20,000 times, and prints the seconds that took.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

func main() {
	files, err := filepath.Glob(os.Args[1] + "/*")
	if err != nil || len(files) == 0 {
		log.Fatal("no files: ", err)
	}
	start := time.Now()
	for i := range 20_000 {
		fd, err := syscall.Open(files[i%len(files)], syscall.O_RDONLY, 0)
		if err != nil {
			log.Fatal(err)
		}
		_ = syscall.Close(fd)
	}
	fmt.Println("seconds:", time.Since(start).Seconds())
}
