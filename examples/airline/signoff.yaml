# An airline's support agent, under the terms of tau-bench's airline (see README.md).
#
# Reads go through. A write that the records show to be against the terms is denied, with a reason
# that tells the model what to do next. Every other write asks, since no record shows what the
# customer wanted. No rule reads `facts`, so nothing that the agent says about them counts.

roles:
  supervisors: [me]

x-headers: &headers
  Authorization: Bearer ${AIRLINE_FACTS_TOKEN}

policies:
  airline:
    default_tier: 3  # A tool that is not named below asks.
    approval: {role: supervisors, timeout: 15m}

    # Fetched in this order, and only for writes. A critical value is fetched again at the claim,
    # which is refused if the value has changed since the approval.
    lookups:
      reservation:
        when: >-
          action.name in ["cancel_reservation", "update_reservation_flights",
                          "update_reservation_baggages", "update_reservation_passengers"]
        get: ${AIRLINE_FACTS_URL}/reservations/{action.arguments.reservation_id}
        headers: *headers
        critical: [status, cabin, insurance, flights, total_baggages]

      # For a change, this is the reservation's owner, whatever user_id the agent adds to the call.
      customer:
        when: >-
          action.name in ["book_reservation", "send_certificate",
                          "update_reservation_flights", "update_reservation_baggages"]
        get: >-
          ${AIRLINE_FACTS_URL}/customers/{action.name.startsWith("update_")
          ? lookups.reservation.user_id : action.arguments.user_id}
        headers: *headers
        critical: [membership]

      # The flights that the call names, in its order.
      flights:
        when: action.name in ["book_reservation", "update_reservation_flights"]
        get: >-
          ${AIRLINE_FACTS_URL}/flights?legs={action.arguments.flights
          .map(f, f.flight_number + "@" + f.date).join(",")}
        headers: *headers

      # A certificate names no reservation, so its rules look through all of the customer's.
      trips:
        when: action.name == "send_certificate"
        get: ${AIRLINE_FACTS_URL}/customers/{action.arguments.user_id}/reservations
        headers: *headers

      # The records stand still at one moment. With live ones, drop this and use `now`.
      clock:
        when: action.name == "cancel_reservation"
        get: ${AIRLINE_FACTS_URL}/clock
        headers: *headers

    # If several rules deny, the agent is told the first one's reason.
    rules:
      - name: read
        description: It changes no record.
        when: >-
          action.name in ["get_user_details", "get_reservation_details", "list_all_airports",
                          "search_direct_flight", "search_onestop_flight",
                          "calculate", "think", "transfer_to_human_agents"]
        tier: 1

      - name: write
        description: Check that the customer was told these details and agreed to them.
        when: >-
          action.name in ["book_reservation", "cancel_reservation", "send_certificate",
                          "update_reservation_flights", "update_reservation_baggages",
                          "update_reservation_passengers"]
        tier: 3

      # Cancelling

      - name: already-flown
        description: A trip that has begun is for a human agent to cancel.
        when: >-
          action.name == "cancel_reservation"
          && lookups.reservation.flights.exists(f, f.status in ["flying", "landed"])
        deny: Part of this trip has been flown. Transfer the customer to a human agent.

      # The records' times share one zone and name none. The "Z" only makes them readable.
      - name: not-refundable
        description: After its first day, an uninsured economy trip is final.
        when: >-
          action.name == "cancel_reservation" && cel.bind(r, lookups.reservation,
            r.insurance != "yes"
            && r.cabin != "business"
            && !r.flights.exists(f, f.status == "cancelled")
            && timestamp(lookups.clock.now + "Z") - timestamp(r.created_at + "Z") > duration("24h"))
        deny: >-
          This economy trip is uninsured, was booked over 24 hours ago, and has no flight that the
          airline cancelled. Tell the customer that it cannot be cancelled.

      - name: insured-reason
        description: Only the insurance allows this. Check that the reason is health or weather.
        when: >-
          action.name == "cancel_reservation" && cel.bind(r, lookups.reservation,
            r.insurance == "yes"
            && r.cabin != "business"
            && !r.flights.exists(f, f.status == "cancelled")
            && timestamp(lookups.clock.now + "Z") - timestamp(r.created_at + "Z") > duration("24h"))
        tier: 3

      # Changing a reservation

      - name: basic-economy
        description: Basic economy may move to another cabin, but not to other flights.
        when: >-
          action.name == "update_reservation_flights"
          && lookups.reservation.cabin == "basic_economy"
          && action.arguments.flights.map(f, f.flight_number + f.date).sort()
             != lookups.reservation.flights.map(f, f.flight_number + f.date).sort()
        deny: >-
          This reservation is basic economy, so its flights are fixed. Only its cabin can change,
          on the same flights.

      - name: passenger-count
        description: Passengers can be replaced, but not added or removed.
        when: >-
          action.name == "update_reservation_passengers"
          && size(action.arguments.passengers) != size(lookups.reservation.passengers)
        deny: >-
          The number of passengers is fixed, and a human agent cannot change it either. Send as
          many as the reservation has.

      - name: fewer-bags
        description: Checked bags can be added, but not removed.
        when: >-
          action.name == "update_reservation_baggages"
          && action.arguments.total_baggages < lookups.reservation.total_baggages
        deny: Bags cannot be removed. total_baggages must be at least what the reservation has now.

      # Seats, routes and bags

      - name: party-size
        description: A reservation holds five passengers at most.
        when: action.name == "book_reservation" && size(action.arguments.passengers) > 5
        deny: A reservation holds five passengers at most. Make two for a larger party.

      # A flight that is kept, in the same cabin, already has its seats.
      - name: no-seats
        description: Each new flight must be on sale, with a seat for every passenger.
        when: >-
          action.name == "book_reservation" && lookups.flights.exists(f,
            f.status != "available"
            || f.available_seats[action.arguments.cabin] < size(action.arguments.passengers))
          || action.name == "update_reservation_flights" && cel.bind(r, lookups.reservation,
            lookups.flights.exists(f,
              !(action.arguments.cabin == r.cabin
                && (f.flight_number + f.date) in r.flights.map(k, k.flight_number + k.date))
              && (f.status != "available"
                  || f.available_seats[action.arguments.cabin] < size(r.passengers))))
        deny: >-
          One of these flights is not on sale on that date, or has too few seats in that cabin.
          Search again, and offer the customer what is available.

      - name: other-route
        description: New flights must make the same journey as the old ones.
        when: >-
          action.name == "update_reservation_flights"
          && cel.bind(r, lookups.reservation, cel.bind(stops, lookups.flights.map(f, f.destination),
            lookups.flights[0].origin != r.origin
            || !(r.destination in stops)
            || stops[size(stops) - 1]
               != (r.flight_type == "round_trip" ? r.origin : r.destination)))
        deny: >-
          A change must keep the origin, the destination and the trip type. List every flight of
          the trip in order, including those that stay. Another route needs a new booking.

      - name: bag-allowance
        description: The customer pays for exactly the bags beyond the free allowance.
        when: >-
          action.name in ["book_reservation", "update_reservation_baggages"]
          && cel.bind(trip,
            action.name == "book_reservation" ? action.arguments : lookups.reservation,
            cel.bind(free, {
              "regular": {"basic_economy": 0, "economy": 1, "business": 2},
              "silver":  {"basic_economy": 1, "economy": 2, "business": 3},
              "gold":    {"basic_economy": 2, "economy": 3, "business": 3}
            }[lookups.customer.membership][trip.cabin] * size(trip.passengers),
            action.arguments.nonfree_baggages
            != math.greatest(0, action.arguments.total_baggages - free)))
        deny: >-
          nonfree_baggages must be total_baggages less the free bags, or 0. In basic economy,
          economy and business, each passenger has 0, 1 and 2 free if the customer is a regular
          member; 1, 2 and 3 if silver; and 2, 3 and 3 if gold.

      # Paying

      - name: unknown-payment
        description: Only a payment method in the customer's profile can be used.
        when: >-
          action.name == "book_reservation" && action.arguments.payment_methods.exists(p,
            !(p.payment_id in lookups.customer.payment_methods))
          || action.name in ["update_reservation_flights", "update_reservation_baggages"]
            && !(action.arguments.payment_id in lookups.customer.payment_methods)
        deny: >-
          That payment method is not in the customer's profile. Read the profile again, and ask
          which of its methods to use.

      - name: payment-mix
        description: A booking takes up to one certificate, one credit card and three gift cards.
        when: >-
          action.name == "book_reservation" && cel.bind(kinds,
            action.arguments.payment_methods.map(p,
              lookups.customer.payment_methods[p.payment_id].source),
            size(kinds.filter(k, k == "certificate")) > 1
            || size(kinds.filter(k, k == "credit_card")) > 1
            || size(kinds.filter(k, k == "gift_card")) > 3)
        deny: >-
          Use no more than one certificate, one credit card and three gift cards. Ask the customer
          which to leave out.

      - name: change-by-certificate
        description: A change of flights is paid, or refunded, by credit card or gift card.
        when: >-
          action.name == "update_reservation_flights"
          && lookups.customer.payment_methods[action.arguments.payment_id].source == "certificate"
        deny: A certificate cannot pay for a change. Ask for a credit card or a gift card.

      - name: wrong-total
        description: The payments must come to the price of the booking.
        when: >-
          action.name == "book_reservation" && cel.bind(a, action.arguments,
            math.abs(
              a.payment_methods.map(p, p.amount).sum()
              - size(a.passengers) * lookups.flights.map(f, f.prices[a.cabin]).sum()
              - size(a.passengers) * (a.insurance == "yes" ? 30 : 0)
              - a.nonfree_baggages * 50) >= 0.005)
        deny: >-
          The payments do not add up to the price. That is every flight's fare for each passenger,
          $30 a passenger for insurance if it is taken, and $50 for each paid bag. Work it out
          again, and confirm the total with the customer.

      - name: low-balance
        description: A gift card or a certificate pays no more than it holds.
        when: >-
          action.name == "book_reservation" && action.arguments.payment_methods.exists(p,
            cel.bind(held, lookups.customer.payment_methods[p.payment_id],
              held.source != "credit_card" && p.amount > held.amount))
        deny: >-
          A gift card or certificate holds less than is charged to it. Read the balances in the
          profile, and put the rest on another method.

      # Certificates. Changing a trip's flights takes the disrupted one out of its record, so a
      # trip that was changed in this run counts as disrupted, and the approver has the last word.

      - name: no-compensation
        description: >-
          A certificate is for a silver or gold member, or an insured or business trip. It is $100
          a passenger for a cancelled flight, and $50 for a delayed one.
        when: >-
          action.name == "send_certificate" && !lookups.trips.exists(r,
            (lookups.customer.membership in ["silver", "gold"]
              || r.insurance == "yes" || r.cabin == "business")
            && [["cancelled", 100], ["delayed", 50]].exists(rate,
              action.arguments.amount == rate[1] * size(r.passengers)
              && (r.flights.exists(f, f.status == rate[0])
                  || earlier.exists(e, e.action.name == "update_reservation_flights"
                       && e.execution == "succeeded"
                       && e.action.arguments.reservation_id == r.reservation_id))))
        deny: >-
          None of this customer's trips earns this amount. It takes a cancelled flight ($100 a
          passenger) or a delayed one ($50), and silver or gold membership, insurance or a business
          cabin. Correct the amount, or tell the customer that no certificate is due.

      - name: delay-before-change
        description: A delay is compensated only once that trip has been changed or cancelled.
        when: >-
          action.name == "send_certificate" && !lookups.trips.exists(r,
            action.arguments.amount == 100 * size(r.passengers)
              && r.flights.exists(f, f.status == "cancelled")
            || earlier.exists(e,
              e.action.name in ["update_reservation_flights", "cancel_reservation"]
              && e.execution == "succeeded"
              && e.action.arguments.reservation_id == r.reservation_id))
        deny: >-
          A certificate for a delay comes after the trip is changed or cancelled. Do that first if
          the customer wants it. If they keep the trip as it is, none is due.

      - name: complaint
        description: >-
          Check that the customer complained of a cancelled or delayed flight, asked to be
          compensated, and has had no certificate for it.
        when: action.name == "send_certificate"
        tier: 3
