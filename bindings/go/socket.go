package fims

import (
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// A socket waits in Go's poller. The package net would do too, but it links programs with C.
type socket struct {
	file           *os.File
	raw            syscall.RawConn
	packetBytesMax int
	isReset        int32
	// While it is set, it collects the descriptors that come with packets.
	passed *[]int

	// One goroutine reads at a time. With its state here, a read allocates nothing.
	buffer, packet []byte
	end            error
	tryRead        func(descriptor uintptr) bool
}

var (
	errFull = errors.New("fims: there is no room")
	// Nothing tells of its end, so the sender tries again shortly.
	errBusy = errors.New("fims: there is no memory for the moment")
)

var longAgo = time.Unix(1, 0)

// newSocket makes a descriptor of its own. That is never a standard stream's, even if one is closed.
func newSocket(descriptor int) (*socket, error) {
	own, _, errno := syscall.RawSyscall(syscall.SYS_FCNTL, uintptr(descriptor), syscall.F_DUPFD_CLOEXEC, 3)
	if errno != 0 {
		return nil, errno
	}
	err := syscall.SetNonblock(int(own), true)
	s := &socket{file: os.NewFile(own, "fims")}
	s.tryRead = s.read
	if err == nil {
		s.raw, err = s.file.SyscallConn()
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func dialSocket(w wait, path string) (*socket, error) {
	const kind = syscall.SOCK_SEQPACKET | syscall.SOCK_CLOEXEC | syscall.SOCK_NONBLOCK
	descriptor, err := syscall.Socket(syscall.AF_UNIX, kind, 0)
	if err != nil {
		return nil, err
	}
	defer syscall.Close(descriptor)
	if strings.HasPrefix(path, "@") {
		// Go would take it for an abstract address.
		path = "./" + path
	}
	for err = syscall.EAGAIN; err != nil; {
		err = syscall.Connect(descriptor, &syscall.SockaddrUnix{Name: path})
		if err == syscall.EAGAIN && w.err() != nil {
			return nil, w.err()
		} else if err == syscall.EAGAIN {
			// The listening queue is full, and the poller cannot tell when it has room.
			time.Sleep(time.Millisecond)
		} else if err != nil {
			return nil, err
		}
	}
	if err := checkServer(descriptor, path); err != nil {
		return nil, err
	}
	if err := syscall.SetsockoptInt(descriptor, syscall.SOL_SOCKET, syscall.SO_SNDBUF, messageBytesMax); err != nil {
		return nil, err
	}
	bufferBytes, err := syscall.GetsockoptInt(descriptor, syscall.SOL_SOCKET, syscall.SO_SNDBUF)
	if err != nil {
		return nil, err
	}
	s, err := newSocket(descriptor)
	if err != nil {
		return nil, err
	}
	const kernelsReserveBytes = 32
	if s.packetBytesMax = bufferBytes - kernelsReserveBytes; s.packetBytesMax > messageBytesMax {
		s.packetBytesMax = messageBytesMax
	}
	return s, nil
}

// send does not wait, and gives errFull instead.
func (s *socket) send(packet []byte) (err error) {
	if s.raw.Control(func(descriptor uintptr) {
		_, err = syscall.SendmsgN(int(descriptor), packet, nil, nil, syscall.MSG_NOSIGNAL)
	}) != nil {
		return ErrDisconnected
	}
	switch err {
	case nil:
		return nil
	case syscall.EAGAIN, syscall.EINTR:
		return errFull
	case syscall.ENOBUFS:
		return errBusy
	case syscall.ECONNRESET:
		atomic.StoreInt32(&s.isReset, 1)
		return ErrDisconnected
	// Linux 5.10 says "refused" if the broker closes during the send.
	case syscall.EPIPE, syscall.ECONNREFUSED, syscall.ENOTCONN:
		return ErrDisconnected
	}
	return os.NewSyscallError("fims: sendmsg", err)
}

// awaitRoom may return early.
func (s *socket) awaitRoom(w wait) {
	defer interruptAtEnd(w, s.interruptWrite)()
	const pollOut = 0x4
	if s.raw.Write(func(descriptor uintptr) bool { return isReady(descriptor, pollOut) }) != nil {
		_ = s.file.SetWriteDeadline(time.Time{})
	}
}

// receive waits for a packet. If it is interrupted, it returns neither one nor an error.
func (s *socket) receive(w wait, buffer []byte) ([]byte, error) {
	if w.ctx.Done() != nil {
		defer interruptAtEnd(w, s.interruptRead)()
	}
	s.buffer, s.packet, s.end = buffer, nil, nil
	if err := s.raw.Read(s.tryRead); os.IsTimeout(err) {
		_ = s.file.SetReadDeadline(time.Time{})
	} else if err != nil {
		return nil, ErrDisconnected
	}
	return s.packet, s.end
}

func (s *socket) receiveNow(buffer []byte) ([]byte, error) {
	s.buffer, s.packet, s.end = buffer, nil, nil
	if s.raw.Control(func(descriptor uintptr) { s.read(descriptor) }) != nil {
		return nil, ErrDisconnected
	}
	return s.packet, s.end
}

// read says whether it has found a packet or the end. The kernel can report the end, and a reset,
// ahead of the last packets, so only a second read of nothing is the end.
func (s *socket) read(descriptor uintptr) bool {
	for empty := 0; empty < 2; {
		switch bytes, err := s.readOnce(int(descriptor)); {
		case err == syscall.EAGAIN:
			return false
		case err == syscall.ECONNRESET:
			atomic.StoreInt32(&s.isReset, 1)
		case err == syscall.EINTR:
		case err != nil:
			s.end = broken(err)
			return true
		case bytes == 0:
			empty++
		default:
			s.packet = s.buffer[:bytes]
			return true
		}
	}
	s.end = ErrDisconnected
	return true
}

func (s *socket) readOnce(descriptor int) (int, error) {
	if s.passed == nil {
		return syscall.Read(descriptor, s.buffer)
	}
	control := make([]byte, syscall.CmsgSpace(2*4))
	bytes, controlBytes, _, _, err := syscall.Recvmsg(descriptor, s.buffer, control, syscall.MSG_CMSG_CLOEXEC)
	if err != nil {
		return 0, err
	}
	// Without its descriptors a lane is given up, so these errors need no report of their own.
	messages, _ := syscall.ParseSocketControlMessage(control[:controlBytes])
	for i := range messages {
		passed, _ := syscall.ParseUnixRights(&messages[i])
		*s.passed = append(*s.passed, passed...)
	}
	return bytes, nil
}

// interruptAtEnd lasts until its result is called. An interruption that comes late only makes the
// next wait return early.
func interruptAtEnd(w wait, interrupt func()) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		select {
		case <-w.ctx.Done():
			interrupt()
		case <-w.closed:
			interrupt()
		case <-stopped:
		}
	}()
	return func() { close(stopped) }
}

// These fail only on a socket that is closed, where nobody waits.
func (s *socket) interruptRead()  { _ = s.file.SetReadDeadline(longAgo) }
func (s *socket) interruptWrite() { _ = s.file.SetWriteDeadline(longAgo) }
func (s *socket) close()          { _ = s.file.Close() }

func (s *socket) shutDown() {
	_ = s.raw.Control(func(descriptor uintptr) { _ = syscall.Shutdown(int(descriptor), syscall.SHUT_RDWR) })
}

// wasReset says whether the broker has gone without reading all.
func (s *socket) wasReset() bool {
	return atomic.LoadInt32(&s.isReset) != 0
}

func (s *socket) hasHungUp() (has bool) {
	const pollReadHangUp = 0x2000
	return s.raw.Control(func(descriptor uintptr) { has = isReady(descriptor, pollReadHangUp) }) != nil || has
}

func isReady(descriptor uintptr, events int16) bool {
	polled := struct {
		descriptor       int32
		events, returned int16
	}{int32(descriptor), events, 0}
	var noTime syscall.Timespec
	for {
		// SAFETY: the kernel gets one pollfd and one Timespec, and does not wait.
		_, _, errno := syscall.RawSyscall6(syscall.SYS_PPOLL,
			uintptr(unsafe.Pointer(&polled)), 1, uintptr(unsafe.Pointer(&noTime)), 0, 0, 0)
		if errno != syscall.EINTR {
			return polled.returned != 0
		}
	}
}
