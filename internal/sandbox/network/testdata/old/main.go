// Command old is built for i386. It prints the results of both ways to make a socket.
package main

import "syscall"

func main() {
	_, viaSocketcall := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	_, _, direct := syscall.RawSyscall(359, syscall.AF_INET, syscall.SOCK_STREAM, 0)
	println(viaSocketcall == syscall.ENOSYS, direct == syscall.ENOSYS)
}
