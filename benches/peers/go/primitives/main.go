// Command primitives runs the rows of runtime-bench on Go with default settings.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"sync"
	"time"
)

func main() {
	var row string
	var count int
	for {
		if _, err := fmt.Scan(&row, &count); err != nil {
			return
		}
		start := time.Now()
		// The main goroutine is bound to its thread while the program starts, so a row gets another.
		each(1, func(int) { run(row, count) })
		fmt.Println(time.Since(start).Nanoseconds())
	}
}

// each runs that many goroutines and waits for them.
func each(count int, work func(int)) {
	var group sync.WaitGroup
	for number := range count {
		group.Go(func() { work(number) })
	}
	group.Wait()
}

func check(holds bool) {
	if !holds {
		log.Fatal("a wrong result")
	}
}

func sendAll(channel chan int, count int) {
	for number := range count {
		channel <- number
	}
}

func run(row string, count int) {
	switch row {
	case "spawn":
		fanOut(count, 1)
	case "scope-3":
		fanOut(count, 3)
	case "scope-100":
		fanOut(count, 100)
	case "sleepers":
		each(count, func(int) { time.Sleep(100 * time.Millisecond) })
	case "ping-pong", "timeout":
		pingPong(count, row == "timeout")
	case "senders":
		values := make(chan int, 1024)
		for range 4 {
			go sendAll(values, count/4)
		}
		for range count {
			<-values
		}
	case "select":
		left, right := make(chan int, 64), make(chan int, 64)
		go sendAll(left, count/2)
		go sendAll(right, count/2)
		for range count {
			select {
			case <-left:
			case <-right:
			}
		}
	case "mutex":
		var mutex sync.Mutex
		total := 0
		each(16, func(int) {
			for range count / 16 {
				mutex.Lock()
				total++
				mutex.Unlock()
			}
		})
		check(total == count)
	case "semaphore":
		permits := make(chan struct{}, 4)
		each(16, func(int) {
			for range count / 16 {
				permits <- struct{}{}
				runtime.Gosched()
				<-permits
			}
		})
	case "broadcast":
		broadcast(count / 1000)
	case "file":
		for range count {
			_, err := os.ReadFile("Cargo.toml")
			check(err == nil)
		}
	case "uneven":
		each(count, func(number int) {
			step := []time.Duration{200 * time.Microsecond, time.Microsecond}[number%2]
			for range 20 {
				for start := time.Now(); time.Since(start) < step; {
				}
				runtime.Gosched()
			}
		})
	default:
		log.Fatal("no such row")
	}
}

func fanOut(count, width int) {
	for range count / width {
		results := make([]int, width)
		each(width, func(number int) { results[number] = 1 })
		check(results[width-1] == 1)
	}
}

func pingPong(count int, hasTimeout bool) {
	pings, pongs := make(chan int, 1), make(chan int, 1)
	defer close(pings)
	go func() {
		for number := range pings {
			pongs <- number
		}
	}()
	for number := range count {
		pings <- number
		if !hasTimeout {
			check(<-pongs == number)
			continue
		}
		select {
		case reply := <-pongs:
			check(reply == number)
		case <-time.After(10 * time.Second):
			check(false)
		}
	}
}

func broadcast(rounds int) {
	confirmations, subscribers := make(chan int, 1000), make([]chan int, 1000)
	for index := range subscribers {
		values := make(chan int, 16)
		defer close(values)
		subscribers[index] = values
		go func() {
			for round := range values {
				confirmations <- round
			}
		}()
	}
	for round := range rounds {
		for _, subscriber := range subscribers {
			subscriber <- round
		}
		for range subscribers {
			check(<-confirmations == round)
		}
	}
}
