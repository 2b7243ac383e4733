package fims

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// checkServer fails if the server may be a stranger's. Where every user can make files, one could
// take the socket's path before the broker does, and would then hear the whole bus.
func checkServer(descriptor int, path string) error {
	server, err := syscall.GetsockoptUcred(descriptor, syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	if err != nil {
		return err
	}
	return checkServersUser(server.Uid, path)
}

func checkServersUser(user uint32, path string) error {
	if isRootOrOwn(user) {
		return nil
	}
	if !strings.HasPrefix(path, "/") {
		folder, err := syscall.Getwd()
		if err != nil {
			return err
		}
		path = folder + "/" + path
	}
	// As many as the kernel follows.
	links := 40
	if !isOpenToStrangers(path, &links) {
		return nil
	}
	var file syscall.Stat_t
	if err := syscall.Stat(path, &file); err != nil {
		return err
	}
	groups, err := os.Getgroups()
	if err != nil {
		return err
	}
	// Only a member of a group can give a file to it.
	for _, group := range append(groups, os.Getegid()) {
		if file.Uid == user && file.Gid == uint32(group) {
			return nil
		}
	}
	return fmt.Errorf("%w: any user could have started a server there, and this one runs as the user %d. "+
		"If that is your broker, run this program as that user or in the socket's group, %d, or move the "+
		"socket to a folder that others cannot write to, and set FIMS_SOCKET", os.ErrPermission, user, file.Gid)
}

func isRootOrOwn(user uint32) bool {
	return user == 0 || user == uint32(os.Geteuid())
}

// isOpenToStrangers says whether any user could have made the socket, or a folder or link on the
// way to it. The path is not cleaned, since ".." after a link leads elsewhere.
func isOpenToStrangers(path string, links *int) bool {
	folder := "/"
	for _, name := range strings.FieldsFunc(path, func(r rune) bool { return r == '/' }) {
		var own, around syscall.Stat_t
		if syscall.Lstat(folder+name, &own) != nil || syscall.Stat(folder, &around) != nil {
			return true
		}
		// In a sticky folder nobody else can replace it. But a stranger could link to root's file.
		isFixed := own.Mode&syscall.S_IFMT == syscall.S_IFDIR && isRootOrOwn(own.Uid) &&
			around.Mode&syscall.S_ISVTX != 0
		if around.Mode&syscall.S_IWOTH != 0 && !isFixed {
			return true
		}
		if target, err := os.Readlink(folder + name); err == nil {
			if !strings.HasPrefix(target, "/") {
				target = folder + target
			}
			if *links--; *links < 0 || isOpenToStrangers(target, links) {
				return true
			}
		}
		folder += name + "/"
	}
	return false
}
