package fims

import (
	"errors"
	"syscall"
	"unsafe"
)

// The places in a lane's memory.
const (
	upTailAt   = 0
	upHeadAt   = 128
	downTailAt = 512
	downHeadAt = 640
	inHandAt   = 768
	receiptsAt = 1024
	upRingAt   = 64 << 10
	downRingAt = upRingAt + ringBytes
	laneBytes  = downRingAt + ringBytes
)

var bell = []byte{7}

// A lane is the memory that a client shares with its broker, which can change any of it at any time.
type lane struct {
	memory []byte
	room   *socket
	down   ringReader
	// Senders and the receiver should not contend for a cache line.
	_  [128]byte
	up ringWriter
}

// openLane takes the descriptors that came with the grant, and leaves them open.
func openLane(descriptors []int) (*lane, error) {
	if len(descriptors) != 2 {
		return nil, errors.New("a lane has two descriptors")
	}
	// In a file that could shrink, an access could end the process.
	const getSeals, sealShrink = 1034, 2
	var file syscall.Stat_t
	seals, _, errno := syscall.RawSyscall(syscall.SYS_FCNTL, uintptr(descriptors[0]), getSeals, 0)
	if errno != 0 || seals&sealShrink == 0 || syscall.Fstat(descriptors[0], &file) != nil || file.Size != laneBytes {
		return nil, errors.New("the lane's memory is not sealed at its size")
	}
	memory, err := syscall.Mmap(descriptors[0], 0, laneBytes, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	// A huge page would make the untouched part resident. Kernels without them refuse the advice.
	_ = syscall.Madvise(memory, syscall.MADV_NOHUGEPAGE)
	l := laneIn(memory)
	if l.room, err = newSocket(descriptors[1]); err != nil {
		_ = syscall.Munmap(memory)
		return nil, err
	}
	return l, nil
}

func laneIn(memory []byte) *lane {
	l := &lane{memory: memory}
	l.up = newRingWriter(ring{l.word(upTailAt), l.word(upHeadAt), memory[upRingAt:downRingAt]})
	l.down = newRingReader(ring{l.word(downTailAt), l.word(downHeadAt), memory[downRingAt:laneBytes]})
	return l
}

func (l *lane) word(at int) *uint64 {
	// SAFETY: each place is aligned and within the memory, and is used only by atomic operations.
	return (*uint64)(unsafe.Pointer(&l.memory[at]))
}

// close must follow the last use of either ring.
func (l *lane) close() {
	l.room.close()
	_ = syscall.Munmap(l.memory)
}
