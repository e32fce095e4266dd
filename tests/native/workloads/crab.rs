// Sorts through a closure, in the main thread and in another, for some milliseconds of CPU time.
use std::cmp::Ordering;

extern "C" {
    fn clock() -> i64;
}

#[inline(never)]
fn compare(left: &u32, right: &u32) -> Ordering {
    unsafe { std::ptr::read_volatile(left) }.cmp(right)
}

#[inline(never)]
fn sorting(seed: u32) -> u32 {
    let mut numbers: Vec<u32> = (0..5000u32).map(|i| (i ^ seed).wrapping_mul(2654435761)).collect();
    numbers.sort_by(|left, right| compare(left, right));
    numbers[1]
}

#[inline(never)]
fn work(until_us: i64) -> u32 {
    let mut seed = 1;
    while unsafe { clock() } < until_us {
        seed = sorting(seed);
    }
    seed
}

fn main() {
    let us = std::env::args().nth(1).unwrap().parse::<i64>().unwrap() * 1000;
    let first = work(us / 2);
    let second = std::thread::spawn(move || work(us) + 1).join().unwrap();
    println!("{} {}", first, second);
}
