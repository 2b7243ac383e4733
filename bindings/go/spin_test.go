package fims

import "testing"

func TestSpinningBeginsAfterShortWaitsAndRestsWhenItDoesNotPay(t *testing.T) {
	var s spin
	looks := 0
	look := func() bool {
		looks++
		return false
	}
	s.until(look)
	s.began -= shortWait + 1
	s.end(true)
	equal(t, []int{looks, s.shortWaits}, []int{0, 0})
	s.began, s.shortWaits = now()+1e9, 1
	s.end(false)
	equal(t, s.shortWaits, 0)

	s.shortWaits = shortWaitsMin
	for waits := 0; s.restsUntil == 0; waits++ {
		equal(t, !s.until(look) && looks > waits && waits <= spinStake/spinMax, true)
	}
	s.restsUntil, looks = now()+1e9, 0
	s.until(look)
	equal(t, looks, 0)

	// Quick answers pay for the next rest to be short again.
	for s.began = 0; s.balance < spinBalanceMax; {
		s.settle(5, sleepCost)
	}
	equal(t, s.rest, moment(0))
}
