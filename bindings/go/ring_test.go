package fims

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/ioutil"
	"math/rand"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func sharedMemory(t testing.TB) []byte {
	memory, err := syscall.Mmap(-1, 0, laneBytes, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED|syscall.MAP_ANON)
	must(t, err)
	t.Cleanup(func() { must(t, syscall.Munmap(memory)) })
	return memory
}

// linkOn gives a client's end of the memory, and the broker's room socket.
func linkOn(t testing.TB, memory []byte) (*link, *socket) {
	l := &link{lane: laneIn(memory), givesReceipts: true}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	l.lane.room = socketOf(t, pair[0])
	return l, socketOf(t, pair[1])
}

// frameOf is a pub with no other string, of this size in all.
func frameOf(size int) []byte {
	body := make([]byte, size-15)
	for i := range body {
		body[i] = byte((i + 15) % 251)
	}
	return (&FimsMsgRaw{Method: "pub", Body: body}).appendTo(nil)
}

func readAll(t *testing.T, l *link) (outcomes []string) {
	for {
		var m FimsMsgRaw
		if isThere, err := l.next(&m); err != nil {
			return append(outcomes, "broken")
		} else if !isThere {
			return outcomes
		}
		equal(t, m.appendTo(nil), frameOf(15+len(m.Body)))
		outcomes = append(outcomes, strconv.Itoa(15+len(m.Body)))
	}
}

func playRingCase(t *testing.T, steps []string) {
	memory := sharedMemory(t)
	words := laneIn(memory)
	*words.word(upTailAt) = tailSleeping
	var l *link
	var room *socket
	for _, line := range steps {
		step := strings.Split(line, " ")
		number := func(i, base int) uint64 {
			value, err := strconv.ParseUint(step[i], base, 64)
			must(t, err)
			return value
		}
		if l == nil && step[0] != "poke" {
			l, room = linkOn(t, memory)
		}
		holds, isYes := true, strings.HasSuffix(line, " yes")
		switch step[0] {
		case "poke":
			*words.word(int(number(1, 16))) = number(2, 16)
		case "word":
			holds = *words.word(int(number(1, 16))) == number(2, 16)
		case "put":
			frame := frameOf(int(number(2, 10)))
			if len(step) > 3 {
				binary.LittleEndian.PutUint32(frame[8:], uint32(number(3, 16)-15))
			}
			(&ringWriter{ring: words.down.ring}).store(int(number(1, 10)), frame)
		case "has":
			frame := frameOf(int(number(2, 10)))
			holds = bytes.Equal(words.up.view(cursor(number(1, 10)), len(frame)), frame)
		case "read":
			holds = joined(readAll(t, l)...) == joined(step[1:]...)
		case "room":
			bells, err := room.receiveNow(make([]byte, 8))
			holds = err == nil && bytes.Equal(bells, bell) == isYes
		case "sleep":
			holds = l.lane.down.sleep() == isYes
		case "want":
			holds = l.lane.up.wantRoom() == isYes
		case "send":
			frame := frameOf(int(number(1, 10)))
			isBellDue, err := l.lane.up.write(frame[:13], frame[13:], 1)
			names := map[error]string{
				nil: "quiet", errFull: "full", errBusy: "full", ErrDisconnected: "closed", errBrokenCursor: "broken",
			}
			holds = isBellDue && step[2] == "bell" || !isBellDue && step[2] == names[err]
		default:
			holds = false
		}
		if !holds {
			t.Fatal(line)
		}
	}
}

func TestEveryRingCaseHolds(t *testing.T) {
	for _, text := range strings.Split("\n"+strings.Join(fixture(t, "rings.txt"), "\n"), "\ncase ")[1:] {
		lines := strings.Split(text, "\n")
		t.Run(lines[0], func(t *testing.T) { playRingCase(t, lines[1:]) })
	}
}

func TestFramesComeWholeThroughWrapsRewindsAndReleases(t *testing.T) {
	random, up := rand.New(rand.NewSource(1)), laneIn(sharedMemory(t)).up
	reader, noise := newRingReader(up.ring), make([]byte, messageBytesMax)
	random.Read(noise)
	var owed [][]byte
	// Bursts alternate with a light load, under which pages are given back.
	for step := 0; step < 20000; step++ {
		if random.Intn(10) < []int{1, 1, 1, 1, 8}[step/800%5] {
			m := FimsMsgRaw{Method: "set", Body: noise[len(noise)-random.Intn([]int{1, 200, 60000}[step%3]):]}
			if _, err := up.write(m.appendHead(nil, len(m.Body)), m.Body, 1); err != errFull {
				must(t, err)
				owed = append(owed, m.Body)
			}
			equal(t, step%100 > 0 || up.unreadMessages() == uint64(len(owed)), true)
			continue
		}
		frame, err := reader.peek()
		must(t, err)
		if equal(t, frame == nil, len(owed) == 0); frame != nil {
			equal(t, bytes.Equal(frame[15:], owed[0]), true)
			owed = owed[1:]
			reader.pass(len(frame))
			_, err = reader.free()
			must(t, err)
		}
		reader.sleep()
	}
}

func TestWithoutReceiptsTheHeadAndTheBytesInHandShowTheProgress(t *testing.T) {
	l, _ := linkOn(t, sharedMemory(t))
	l.givesReceipts = false
	broker := newRingWriter(l.lane.down.ring)
	must(t, errorOf(broker.write(frameOf(20), frameOf(30), 2)))
	var held heldMessage
	must(t, errorOf(l.next(&held.FimsMsgRaw)))
	l.hold(&held)
	equal(t, []uint64{broker.unreadMessages(), *l.lane.word(inHandAt)}, []uint64{1, 20})
	held.fate = fateHanded
	l.release(&held)
	equal(t, []uint64{*l.lane.word(inHandAt), *l.lane.word(receiptsAt)}, []uint64{0, 0})
}

func TestALightLoadGivesThePagesOfABurstBack(t *testing.T) {
	up := laneIn(sharedMemory(t)).up
	for sends := 0; sends < 2*rewindsPerPeriod; sends++ {
		size := 20
		if sends == 0 {
			size = 900000
		}
		_, err := up.write(frameOf(size), nil, 1)
		must(t, err)
		*up.head, *up.tail = *up.tail, *up.tail|tailSleeping
		// Pages that have been given back read as zeros.
		equal(t, up.data[800000] == 0, sends == 2*rewindsPerPeriod-1)
	}
}

func TestAScribbledLaneGivesErrorsAndNoPanic(t *testing.T) {
	random, memory, failures := rand.New(rand.NewSource(2)), sharedMemory(t), map[string]int{}
	l, _ := linkOn(t, memory)
	for round := 0; round < 3000; round++ {
		start := random.Uint64()&(1<<48-1) | ringBytes - 1 - uint64(random.Intn(300))
		for _, at := range []int{upTailAt, upHeadAt, downTailAt, downHeadAt} {
			*l.lane.word(at) = start
		}
		fresh := laneIn(memory)
		l.lane.up, l.lane.down = fresh.up, fresh.down
		broker := newRingWriter(fresh.down.ring)
		for step := 0; step < 8; step++ {
			frame := frameOf(15 + random.Intn(200))
			_, _ = broker.write(frame, nil, 1)
			switch at := []int{upTailAt, upHeadAt, downTailAt, downHeadAt}[random.Intn(4)]; random.Intn(12) {
			case 0:
				*l.lane.word(at) ^= 1 << random.Intn(64)
			case 1:
				*l.lane.word(at) = random.Uint64()
			case 2:
				fresh.down.data[broker.at.after(random.Intn(headerBytes)-len(frame), 0).offset()] = byte(random.Int())
			case 3:
				random.Read(fresh.up.view(l.lane.up.at.after(-20, 0), 20))
			}
			_, err := l.lane.up.write(frame, nil, 1)
			failures[fmt.Sprint("write: ", err)]++
			l.lane.up.wantRoom()
			l.lane.up.unreadMessages()
			if _, err = l.next(new(FimsMsgRaw)); err != nil {
				equal(t, errors.Is(err, ErrDisconnected), true)
				failures[err.Error()]++
				break
			}
		}
	}
	for _, met := range []string{
		"write: <nil>", "write: " + errBrokenCursor.Error(), broken(errBrokenCursor).Error(), broken(errBrokenFrame).Error(),
	} {
		if failures[met] == 0 {
			t.Error("never met:", met)
		}
	}
}

func TestMemoryThatCouldShrinkIsRefused(t *testing.T) {
	file, err := ioutil.TempFile(t.TempDir(), "")
	must(t, err)
	defer file.Close()
	must(t, file.Truncate(laneBytes))
	_, err = openLane([]int{int(file.Fd()), int(os.Stdin.Fd())})
	fails(t, err, "not sealed")
	_, err = openLane(nil)
	fails(t, err, "two descriptors")
}
