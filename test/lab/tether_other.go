//go:build !linux

package lab

import "syscall"

// Tethered keeps Ctrl-C from a child, so that its parent can stop it in order.
func Tethered() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
