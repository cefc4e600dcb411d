package lab

import "syscall"

// Tethered keeps Ctrl-C from a child, and has it die with a parent that crashes.
func Tethered() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
