package fims

import (
	"context"
	"syscall"
	"time"
	"unsafe"
)

// A moment is microseconds on CLOCK_MONOTONIC.
type moment int64

// It leaves room to add any time.Duration.
const never moment = 1 << 62

// Go reads that clock without a system call, but shows only differences.
var anchor, anchorMoment = readAnchor()

// readAnchor reads the clock both ways, and keeps the try that was interrupted least.
func readAnchor() (at time.Time, stated moment) {
	const clockMonotonic = 1
	shortest := time.Duration(1<<63 - 1)
	for try := 0; try < 4; try++ {
		var clock syscall.Timespec
		before := time.Now()
		// SAFETY: the kernel writes one Timespec, and the call cannot fail for this clock.
		syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, clockMonotonic, uintptr(unsafe.Pointer(&clock)), 0)
		if took := time.Since(before); took < shortest {
			shortest, at, stated = took, before, moment(clock.Nano()/1000)
		}
	}
	return at, stated
}

func now() moment {
	return anchorMoment + moment(time.Since(anchor)/time.Microsecond)
}

func deadlineOf(ctx context.Context) moment {
	if deadline, hasOne := ctx.Deadline(); hasOne {
		return now() + moment(time.Until(deadline)/time.Microsecond)
	}
	return never
}

func (m moment) hasPassed() bool {
	return m != never && m <= now()
}

// left is a century at most, which a time.Duration can hold.
func (m moment) left() time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	if left := m - now(); left < moment(century/time.Microsecond) {
		return time.Duration(left) * time.Microsecond
	}
	return century
}
