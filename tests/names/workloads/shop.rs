// A generic method behind a trait, with a call inlined into it.
mod till {
    pub trait Total {
        fn total(&self) -> usize;
    }

    pub struct Cart<T>(pub Vec<T>);

    #[inline(always)]
    fn tax(price: &usize) -> usize {
        unsafe { std::ptr::read_volatile(price) * 3 }
    }

    impl<T> Total for Cart<T> {
        #[inline(never)]
        fn total(&self) -> usize {
            tax(&self.0.len())
        }
    }
}

fn main() {
    use till::Total;
    let cart = till::Cart(vec![0u8; std::env::args().count()]);
    std::process::exit(cart.total() as i32);
}
