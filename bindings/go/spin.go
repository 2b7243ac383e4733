package fims

import (
	"runtime"
	"syscall"
)

// All in microseconds.
const (
	// What a sleep and its wake-up cost the two processes together.
	sleepCost = 30
	spinMax   = 100
	// A lone request has fewer short waits in a row than spinning needs to begin.
	shortWait     = 400
	shortWaitsMin = 3
	// What a try at spinning may lose, and what it can put by.
	spinStake      = 800
	spinBalanceMax = 5000
	restMin        = 1 << 14
	restMax        = 1 << 20
	policyAgeMax   = 10000
)

// A spin looks at an empty ring for a moment before the reader sleeps, for as long as that pays.
// Each one earns the cost of a sleep if it succeeds, and is charged its length. In debt, it rests.
type spin struct {
	began      moment
	shortWaits int
	// It starts at 0, and may fall to -spinStake.
	balance          moment
	rest, restsUntil moment

	isRealTime       bool
	policyKnownUntil moment
}

// until begins a wait, and says whether spinning has ended it.
func (s *spin) until(isOver func() bool) bool {
	if s.began = now(); s.shortWaits < shortWaitsMin || s.began < s.restsUntil || s.wouldStarveOthers() {
		return false
	}
	for looks := 1; ; looks++ {
		// The process that is to answer may need this core, and the goroutine this thread.
		syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0)
		if isOver() {
			s.settle(now(), sleepCost)
			return true
		}
		if at := now(); at-s.began >= spinMax {
			s.settle(at, 0)
			return false
		}
		if looks%4 == 2 {
			runtime.Gosched()
		}
	}
}

// end follows each wait. One that brought nothing, however short, says nothing of how soon news comes.
func (s *spin) end(hasNews bool) {
	if !hasNews || now()-s.began > shortWait {
		s.shortWaits = 0
	} else if s.shortWaits < shortWaitsMin {
		s.shortWaits++
	}
}

func (s *spin) settle(at, earned moment) {
	switch s.balance += earned - (at - s.began); {
	case s.balance >= spinBalanceMax:
		s.balance, s.rest = spinBalanceMax, 0
	case s.balance < -spinStake:
		if s.rest *= 2; s.rest < restMin {
			s.rest = restMin
		} else if s.rest > restMax {
			s.rest = restMax
		}
		// Spinning pays only if the peers spin too. Like theirs, a rest ends on a multiple of a
		// power of two nanoseconds.
		period := s.rest << 10
		s.restsUntil, s.balance = ((at+s.rest/2)*1000/period+1)*period/1000, 0
	}
}

// wouldStarveOthers is true of a real-time thread, which yields only to its equals.
func (s *spin) wouldStarveOthers() bool {
	if s.began >= s.policyKnownUntil {
		const other, batch, idle, resetOnFork = 0, 3, 5, 0x40000000
		policy, _, _ := syscall.RawSyscall(syscall.SYS_SCHED_GETSCHEDULER, 0, 0, 0)
		policy &^= resetOnFork
		s.isRealTime, s.policyKnownUntil = policy != other && policy != batch && policy != idle, s.began+policyAgeMax
	}
	return s.isRealTime
}
